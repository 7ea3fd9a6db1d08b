"""Layers that round values, or another layer's weight, to few bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.functions.quantizers import Selection
from distnet.graph.node import Shape
from distnet.nn.module import Module


@dataclass(eq=False)
class FixedPointQuantize(Module):
    """`F.fixed_point_quantize`."""

    bits: int = 8
    step: float = 0.0625
    signed: bool = True
    clip_gradient: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        return F.fixed_point_quantize(x, self.bits, self.step, self.signed, self.clip_gradient)


@dataclass(eq=False)
class Pow2Quantize(Module):
    """`F.pow2_quantize`."""

    bits: int = 8
    max_exponent: int = 1
    signed: bool = True
    with_zero: bool = True
    clip_gradient: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        levels = self.bits, self.max_exponent, self.signed, self.with_zero
        return F.pow2_quantize(x, *levels, self.clip_gradient)


class InqQuantize(Module):
    """`F.inq_quantize` for one weight of ``shape``, with the state that it needs."""

    def __init__(
        self,
        shape: Shape,
        bits: int = 4,
        schedule: Sequence[int] = (),
        selection: Selection = "largest_abs",
    ) -> None:
        self.fixed, self.values, self.calls, self.stages = F.InqState.of(shape)
        self.bits = bits
        self.schedule = tuple(schedule)
        self.selection = selection

    def __call__(self, weight: Tensor) -> Tensor:
        state = F.InqState(self.fixed, self.values, self.calls, self.stages)
        return F.inq_quantize(weight, state, self.bits, self.schedule, self.selection)


class QuantizedWeight(Module):
    """``layer``, computing with ``quantizer(layer.weight)``. The weight keeps its full precision.

    >>> QuantizedWeight(conv, InqQuantize(conv.weight.shape, schedule=[100, 200, 300]))
    """

    def __init__(self, layer: Module, quantizer: Module) -> None:
        if not isinstance(getattr(layer, "weight", None), Tensor):
            raise TypeError(f"{type(layer).__name__} has no weight to quantize.")
        self.layer: Any = layer
        self.quantizer = quantizer

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        weight = self.layer.weight
        self.layer.weight = self.quantizer(weight)
        try:
            return self.layer(*arguments, **keywords)
        finally:
            self.layer.weight = weight
