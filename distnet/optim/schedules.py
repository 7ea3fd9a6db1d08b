"""The factor on the learning rate at each step, computed on the device.

A duration below 1 is a share of the run; from 1 on, it is a number of steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt, Interval

from distnet import functions as F
from distnet.core.tensor import Tensor, tensor
from distnet.graph.dtypes import DType
from distnet.optim.settings import NonNegative, Positive

Share = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class Schedule:
    """Rises in equal parts to 1 at the last of ``warmup_steps``, and then follows ``curve``.

    ``curve`` takes the step, and the progress: from 0 after the warm-up to 1 at ``total_steps``.
    """

    total_steps: int
    warmup_steps: int
    curve: Callable[[Tensor, Tensor], Tensor]

    def __call__(self, step: Tensor) -> Tensor:
        """The FP32 factor for ``step``, which counts from 0."""
        step = tensor(step, DType.float32)
        remaining = max(self.total_steps - self.warmup_steps, 1)
        factor = self.curve(step, F.minimum((step - self.warmup_steps) / remaining, 1))
        if not self.warmup_steps:
            return factor
        rising = F.minimum((step + 1) / self.warmup_steps, 1)
        return F.where(step < self.warmup_steps, rising, factor)


def constant(total_steps: int, *, warmup: NonNegative = 0.0) -> Schedule:
    """Stays at 1 after the warm-up."""
    return Schedule(total_steps, _steps(warmup, total_steps), lambda now, _: F.full(now.shape, 1))


def linear(total_steps: int, *, warmup: NonNegative = 0.0, final: Share = 0.0) -> Schedule:
    """Falls in a straight line from 1 after the warm-up to ``final`` at the end."""

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        return 1 - (1 - final) * progress

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def cosine(total_steps: int, *, warmup: NonNegative = 0.0, final: Share = 0.0) -> Schedule:
    """Falls along half a cosine wave from 1 after the warm-up to ``final`` at the end."""

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        return _half_wave(1, final, progress)

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def polynomial(
    total_steps: int, *, warmup: NonNegative = 0.0, power: Positive = 1.0, final: Share = 0.0
) -> Schedule:
    """Falls as ``(1 - progress) ** power`` from 1 after the warm-up to ``final`` at the end."""
    if not power > 0:
        raise ValueError(f"power should be above 0, not {power}.")

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        # A compiled division can leave the last progress a rounding error short of 1.
        left = F.where(now < total_steps, 1 - progress, 0)
        return final + (1 - final) * left**power

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def exponential(
    total_steps: int, *, warmup: NonNegative = 0.0, final: Annotated[Share, Gt(0)] = 0.01
) -> Schedule:
    """Shrinks by the same factor at each step, from 1 after the warm-up to ``final`` at the end."""
    if not 0 < final <= 1:
        raise ValueError(f"final should be above 0 and at most 1, not {final}.")

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        return F.exp(math.log(final) * progress)

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def one_cycle(
    total_steps: int, *, warmup: NonNegative = 0.3, initial: Share = 0.04, final: Share = 4e-6
) -> Schedule:
    """Half a cosine wave from ``initial`` up to 1 in the warm-up, and another down to ``final``.

    These are the rates of PyTorch's ``OneCycleLR``. The momentum stays as it is.
    """
    peak = max(_steps(warmup, total_steps) - 1, 0)
    falling_steps = max(total_steps - 1 - peak, 1)

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        rising = _half_wave(initial, 1, now / max(peak, 1))
        falling = _half_wave(1, final, F.minimum((now - peak) / falling_steps, 1))
        return F.where(now < peak, rising, falling)

    return Schedule(total_steps, 0, curve)


def step(
    total_steps: int,
    *,
    warmup: NonNegative = 0.0,
    milestones: Sequence[NonNegative] = (0.5, 0.75),
    gamma: Share = 0.1,
) -> Schedule:
    """Is multiplied by ``gamma`` at each of ``milestones``, which count from the run's start."""
    boundaries = sorted(_steps(milestone, total_steps) for milestone in milestones)

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        factor = F.full(now.shape, 1)
        for passed, boundary in enumerate(boundaries, start=1):
            factor = F.where(now >= boundary, gamma**passed, factor)
        return factor

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def staircase(
    total_steps: int,
    *,
    warmup: NonNegative = 0.0,
    every: Positive = 0.25,
    gamma: Annotated[Share, Gt(0)] = 0.1,
) -> Schedule:
    """Is multiplied by ``gamma`` each time that ``every`` has passed since the warm-up."""
    if not (0 < gamma <= 1 and every > 0):
        raise ValueError(f"gamma is above 0 and at most 1, and every above 0: {gamma}, {every}.")
    start, period = _steps(warmup, total_steps), max(_steps(every, total_steps), 1)

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        # The half keeps a compiled division from falling just short of a whole number.
        return F.exp(math.log(gamma) * F.floor((now - start + 0.5) / period))

    return Schedule(total_steps, start, curve)


def inverse(
    total_steps: int,
    *,
    warmup: NonNegative = 0.0,
    gamma: NonNegative = 1e-4,
    power: NonNegative = 0.75,
) -> Schedule:
    """Falls as ``(1 + gamma * steps) ** -power``, with the steps counted from the warm-up's end."""
    if not (gamma >= 0 and power >= 0):
        raise ValueError(f"gamma and power should be at least 0, not {gamma} and {power}.")
    start = _steps(warmup, total_steps)

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        return F.exp(-power * F.log1p(gamma * F.maximum(now - start, 0)))

    return Schedule(total_steps, start, curve)


def sigmoid(
    total_steps: int, *, warmup: NonNegative = 0.0, middle: NonNegative = 0.5, gamma: float = -0.01
) -> Schedule:
    """Is ``sigmoid(gamma * (step - middle))``, which falls if ``gamma`` is negative."""
    halfway = _steps(middle, total_steps)

    def curve(now: Tensor, progress: Tensor) -> Tensor:
        return F.sigmoid(gamma * (now - halfway))

    return Schedule(total_steps, _steps(warmup, total_steps), curve)


def _half_wave(start: float, end: float, progress: Tensor) -> Tensor:
    return end + (start - end) / 2 * (1 + F.cos(math.pi * progress))


def _steps(duration: float, total_steps: int) -> int:
    if duration < 0 or total_steps < 0:
        raise ValueError(f"Durations cannot be negative: {duration} in a run of {total_steps}.")
    return round(duration * total_steps if duration < 1 else duration)


SCHEDULES: dict[str, Callable[..., Schedule]] = {
    "constant": constant,
    "linear": linear,
    "cosine": cosine,
    "polynomial": polynomial,
    "exponential": exponential,
    "one_cycle": one_cycle,
    "step": step,
    "staircase": staircase,
    "inverse": inverse,
    "sigmoid": sigmoid,
}
