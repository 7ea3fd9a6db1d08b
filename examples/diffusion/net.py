"""A small U-Net that is told the time."""

import numpy as np

import distnet as dn
from distnet import functions as F
from distnet import nn

FREQUENCIES = np.geomspace(1, 300, 32, dtype=np.float32)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        self.norm1, self.conv1 = nn.GroupNorm(8, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm2, self.conv2 = nn.GroupNorm(8, outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.time = nn.Linear(time_width, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def __call__(self, x: dn.Tensor, time: dn.Tensor) -> dn.Tensor:
        hidden = self.conv1(F.silu(self.norm1(x))) + self.time(time)[:, None, None]
        return self.shortcut(x) + self.conv2(F.silu(self.norm2(hidden)))


class UNet(nn.Module):
    def __init__(self, shape: tuple[int, ...], width: int = 64) -> None:
        self.shape = shape
        wide = 2 * width
        self.time = nn.Sequential(nn.Linear(2 * len(FREQUENCIES), wide), nn.SiLU())
        self.stem = nn.Conv2d(shape[-1], width, 3, padding=1)
        self.down = [Block(width, width, wide), Block(width, wide, wide)]
        self.middle = [Block(wide, wide, wide), Block(wide, wide, wide)]
        self.up = [Block(2 * wide, wide, wide), Block(wide + width, width, wide)]
        self.head = nn.Conv2d(width, shape[-1], 3, padding=1)

    def __call__(self, x: dn.Tensor, time: dn.Tensor) -> dn.Tensor:
        angles = time[:, None] * dn.tensor(FREQUENCIES)
        time = self.time(F.concatenate([F.sin(angles), F.cos(angles)], axis=1))
        x, skips = self.stem(x), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool(skips[-1], (2, 2))
        for block in self.middle:
            x = block(x, time)
        for block in self.up:
            x = block(F.concatenate([F.resize(x, scale=2), skips.pop()], axis=-1), time)
        return self.head(F.silu(x))
