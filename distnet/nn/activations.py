"""Nonlinearities as modules, so that they have a name and a place in a `Sequential`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.core.variable import Parameter
from distnet.nn.module import Module


class ReLU(Module):
    """`F.relu`."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.relu(x)


class ReLU6(Module):
    """``min(max(x, 0), 6)``, with a gradient of 0 at both limits."""

    def __call__(self, x: Tensor) -> Tensor:
        # One condition leaves the backward pass a single bit to read for each element.
        return F.where((x > 0) & (x < 6), x, F.stop_gradient(F.clip(x, 0, 6)))


@dataclass(eq=False)
class LeakyReLU(Module):
    """`F.leaky_relu`."""

    alpha: float = 0.01

    def __call__(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.alpha)


class PReLU(Module):
    """`F.prelu` with trained slopes that start at ``slope``: one, or one for each channel."""

    def __init__(self, channels: int = 1, slope: float = 0.25) -> None:
        self.weight = Parameter(np.full(channels, slope, np.float32))

    def __call__(self, x: Tensor) -> Tensor:
        return F.prelu(x, self.weight)


@dataclass(eq=False)
class ELU(Module):
    """`F.elu`."""

    alpha: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        return F.elu(x, self.alpha)


class SELU(Module):
    """`F.selu`."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.selu(x)


class GELU(Module):
    """`F.gelu`."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate = approximate

    def __call__(self, x: Tensor) -> Tensor:
        return F.gelu(x, self.approximate)


class SiLU(Module):
    """`F.silu`, also known as swish."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.silu(x)


class Sigmoid(Module):
    """`F.sigmoid`."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class Tanh(Module):
    """`F.tanh`."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.tanh(x)


@dataclass(eq=False)
class Softmax(Module):
    """`F.softmax`."""

    axis: int = -1

    def __call__(self, x: Tensor) -> Tensor:
        return F.softmax(x, self.axis)


@dataclass(eq=False)
class LogSoftmax(Module):
    """`F.log_softmax`."""

    axis: int = -1

    def __call__(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, self.axis)
