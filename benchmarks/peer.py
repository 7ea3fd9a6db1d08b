"""The PyTorch program that distnet is measured against, in each of PyTorch's four modes.

It trains on one batch that stays on the device, channels last, with fused SGD. On CUDA it adds
autocast to FP16, a gradient scaler, and cuDNN's choice of algorithms by timing.

    python -m benchmarks.peer resnet20 eager eager+graph compiled compiled+graph

With no modes it stays alive and takes ``prepare MODE`` and ``time MODE`` from standard input, so
that a model is compiled once for many rounds. Each answer is a line of JSON.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

# This comes before PyTorch, whose import it times.
from benchmarks.peer_modes import Modes, serve

# isort: split
import torch
from torch import nn

MODES = ("eager", "eager+graph", "compiled", "compiled+graph")


class Residual(nn.Module):
    """ReLU of the sum of two branches. Working in place saves eager mode some memory."""

    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def unit(inputs: int, outputs: int, size: int, stride: int = 1, relu: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    layers = nn.Sequential(convolution, nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


def basic(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return unit(inputs, outputs, 3, stride) + unit(outputs, outputs, 3, relu=False)


def bottleneck(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    narrow = outputs // 4
    widen = unit(narrow, outputs, 1, relu=False)
    return unit(inputs, narrow, 1) + unit(narrow, narrow, 3, stride) + widen


class Workload(NamedTuple):
    """``stages`` gives the output channels and the number of blocks of each."""

    body: Callable[[int, int, int], nn.Module]
    stem_channels: int
    stages: Sequence[tuple[int, int]]
    image_size: int
    classes: int
    batch_size: int

    def model(self) -> nn.Module:
        channels = self.stem_channels
        if self.image_size > 32:
            layers = unit(3, channels, 7, stride=2).append(nn.MaxPool2d(3, stride=2, padding=1))
        else:
            layers = unit(3, channels, 3)
        for stage, (outputs, blocks) in enumerate(self.stages):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                shortcut: nn.Module = nn.Identity()
                if channels != outputs:
                    shortcut = unit(channels, outputs, 1, stride, relu=False)
                layers.append(Residual(self.body(channels, outputs, stride), shortcut))
                channels = outputs
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, self.classes)]
        return layers.extend(head)

    def batch(self, device: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Random images, which lie channels last in memory, and labels."""
        shape = self.batch_size, self.image_size, self.image_size, 3
        images = torch.randn(shape, device=device).movedim(-1, 1)
        return images, torch.randint(self.classes, shape[:1], device=device)


WORKLOADS = {
    "resnet20": Workload(basic, 16, [(16, 3), (32, 3), (64, 3)], 32, 10, 128),
    "resnet18": Workload(basic, 64, [(64, 2), (128, 2), (256, 2), (512, 2)], 32, 10, 512),
    "resnet50": Workload(
        bottleneck, 64, [(256, 3), (512, 4), (1024, 6), (2048, 3)], 224, 1000, 256
    ),
}
SGD: dict[str, Any] = {"lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4}


class Peer(Modes):
    """One model and optimizer, which all modes share, so that none counts another's memory."""

    def __init__(self, model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
        super().__init__(images.is_cuda)
        layout = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
        self._images, self._labels = images, labels
        self._model = model.to(images.device, memory_format=layout)
        self._optimizer = torch.optim.SGD(self._model.parameters(), **SGD, fused=True)
        self._scaler = torch.amp.GradScaler(enabled=self._on_gpu)

    def step_on(self, mode: str, images: torch.Tensor, labels: torch.Tensor) -> None:
        """Start one step of a prepared mode, on another batch."""
        self._images.copy_(images)
        self._labels.copy_(labels, non_blocking=True)
        self._steps[mode]()

    def _make_step(self, kind: str) -> Callable[[], None]:
        model = torch.compile(self._model) if kind == "compiled" else self._model
        return partial(self._step, model)

    def _step(self, model: Callable[[torch.Tensor], torch.Tensor]) -> None:
        # A cache of cast weights would not survive the capture of a graph.
        with torch.autocast("cuda", torch.float16, enabled=self._on_gpu, cache_enabled=False):
            loss = nn.functional.cross_entropy(model(self._images), self._labels)
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("modes", nargs="*", metavar="MODE", help=", ".join(MODES))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_intermixed_args()
    for mode in arguments.modes:
        if mode not in MODES or ("graph" in mode and arguments.device == "cpu"):
            parser.error(f"{mode} is not a mode on {arguments.device}")

    workload = WORKLOADS[arguments.workload]
    serve(Peer(workload.model(), *workload.batch(arguments.device)), arguments.modes)


if __name__ == "__main__":
    main()
