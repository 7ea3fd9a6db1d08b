"""A generator and a discriminator in the style of DCGAN (Radford et al., 2016)."""

import distnet as dn
from distnet import functions as F
from distnet import nn

# Normalised pixels lie within about this distance of 0.
PIXEL_RANGE = 2.2


class Generator(nn.Module):
    def __init__(self, shape: tuple[int, ...], latent: int, width: int) -> None:
        self.first_shape = shape[0] // 8, shape[1] // 8, 4 * width
        self.project = nn.Linear(latent, shape[0] * shape[1] * width // 16)
        layers = []
        for inputs, outputs in (4 * width, 2 * width), (2 * width, width), (width, shape[-1]):
            layers += [nn.BatchNorm(inputs), nn.ReLU(), nn.Deconv2d(inputs, outputs, 4, 2, 1)]
        self.layers = nn.Sequential(*layers)

    def __call__(self, noise: dn.Tensor) -> dn.Tensor:
        first = self.project(noise).reshape(len(noise), *self.first_shape)
        return PIXEL_RANGE * F.tanh(self.layers(first))


class GAN(nn.Module):
    def __init__(self, shape: tuple[int, ...], latent: int = 128, width: int = 64) -> None:
        self.latent = latent
        self.generator = Generator(shape, latent, width)
        layers = [nn.Conv2d(shape[-1], width, 4, 2, 1), nn.LeakyReLU(0.2)]
        for inputs in width, 2 * width:
            layers += [nn.Conv2d(inputs, 2 * inputs, 4, 2, 1), nn.BatchNorm(2 * inputs)]
            layers += [nn.LeakyReLU(0.2)]
        head = nn.Linear(shape[0] * shape[1] * width // 16, 1)
        self.discriminator = nn.Sequential(*layers, nn.Flatten(), head)
