"""A denoising diffusion model (Ho et al., 2020), with a cosine schedule and a DDIM sampler."""

import math

import distnet as dn
from distnet import functions as F


def signal_and_noise(time: dn.Tensor) -> tuple[dn.Tensor, dn.Tensor]:
    """The shares of the image and of the noise, for times from 0 (clean) to 1 (noise)."""
    angle = time.reshape(-1, 1, 1, 1) * (math.pi / 2)
    return F.cos(angle), F.sin(angle)


class Diffusion(dn.Task):
    """The model predicts the velocity of a noisy image (Salimans and Ho, 2022)."""

    def __init__(self, *, sampling_steps: int = 100) -> None:
        self.sampling_steps = sampling_steps

    def loss(self, model, batch) -> dn.Loss:
        images, _ = batch
        time, noise = F.uniform((len(images),)), F.normal(images.shape)
        signal, spread = signal_and_noise(time)
        velocity = model(signal * images + spread * noise, time)
        return dn.Loss((velocity - (signal * noise - spread * images)) ** 2)

    def sample(self, model, count: int) -> dn.Tensor:
        interval = 1 / self.sampling_steps

        def denoise(noisy: dn.Tensor, time: dn.Tensor) -> tuple[dn.Tensor, None]:
            signal, spread = signal_and_noise(time)
            velocity = model(noisy, time.broadcast_to((count,)))
            image, noise = signal * noisy - spread * velocity, spread * noisy + signal * velocity
            signal, spread = signal_and_noise(time - interval)
            return signal * image + spread * noise, None

        times = 1 - F.arange(self.sampling_steps) * interval
        return dn.scan(denoise, F.normal((count, *model.shape)), times)[0]
