"""Convolution in any number of dimensions and its two gradients, as composites."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from distnet.graph.autodiff import gradients
from distnet.graph.dtypes import DType
from distnet.graph.matmul import Matmul
from distnet.graph.movement import Slice, pad, reshape, transpose
from distnet.graph.node import Gradients, Node, Op, Shape, ShapeError, input_node
from distnet.graph.windows import Fold, Unfold, Window


@dataclass(frozen=True)
class Geometry:
    """The shapes and settings of a convolution, which its forward and backward passes share.

    The input is ``(N, *spatial, C)``, and the filters are ``(K, *size, C // groups)``.
    """

    input_shape: Shape
    filter_shape: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int = 1

    def __post_init__(self) -> None:
        if self.input_shape[-1] != self.filter_shape[-1] * self.groups:
            raise ShapeError(
                f"This convolution takes {self.filter_shape[-1] * self.groups} channels, but its "
                f"input {self.input_shape} has {self.input_shape[-1]}. Channels come last."
            )
        if self.filter_shape[0] % self.groups:
            raise ShapeError(f"{self.groups} groups do not divide {self.filter_shape[0]} filters.")
        if any(min(sides) < 0 for sides in self.padding):
            raise ShapeError(f"Padding cannot be negative: {self.padding}.")

    @property
    def window(self) -> Window:
        """The filters' sliding window."""
        return Window(self.filter_shape[1:-1], self.stride, self.dilation)

    @property
    def padded_lengths(self) -> Shape:
        """The input's spatial lengths, after padding."""
        lengths = self.input_shape[1:-1]
        return tuple(
            length + sum(sides) for length, sides in zip(lengths, self.padding, strict=True)
        )

    @property
    def output_shape(self) -> Shape:
        """The forward pass's shape, ``(N, *windows, K)``."""
        counts = self.window.counts(self.padded_lengths)
        return (self.input_shape[0], *counts, self.filter_shape[0])

    @property
    def places(self) -> int:
        """The number of output positions in the batch: how often each filter is applied."""
        return math.prod(self.output_shape[:-1])

    @property
    def taps(self) -> int:
        """The number of spatial positions in a filter, such as 9 for 3×3."""
        return math.prod(self.filter_shape[1:-1])

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several channels has one filter of its own."""
        return 1 < self.groups == self.input_shape[-1] == self.filter_shape[0]


@dataclass(frozen=True)
class ConvolutionPass(Op):
    """The base of a convolution's three passes: forward, input gradient and filter gradient."""

    geometry: Geometry

    def flops(self, node: Node) -> int:
        return 2 * self.geometry.places * math.prod(self.geometry.filter_shape)

    def _patch_matrices(self, x: Node) -> Node:
        """Unfold the input (im2col) to ``(groups, places, taps * channels of a group)``."""
        geometry, channels = self.geometry, self.geometry.filter_shape[-1]
        patches = Unfold(geometry.window)(pad(x, geometry.padding, first_axis=1))
        patches = reshape(patches, (geometry.places * geometry.taps, geometry.groups, channels))
        patches = transpose(patches, (1, 0, 2))
        return reshape(patches, (geometry.groups, geometry.places, geometry.taps * channels))

    def _filter_matrices(self, filters: Node) -> Node:
        """``(groups, filters of a group, taps * channels of a group)``."""
        groups = self.geometry.groups
        return reshape(filters, (groups, filters.shape[0] // groups, math.prod(filters.shape[1:])))

    def _output_matrices(self, y: Node) -> Node:
        """``(groups, places, filters of a group)``."""
        groups = self.geometry.groups
        return transpose(
            reshape(y, (self.geometry.places, groups, y.shape[-1] // groups)), (1, 0, 2)
        )


@dataclass(frozen=True)
class Convolution(ConvolutionPass):
    """A convolution's forward pass (a cross-correlation), from the input and the filters."""

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return self.geometry.output_shape, inputs[0].dtype

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        x, filters = node.inputs
        by_filters = FilterGradient(self.geometry)(x, incoming)
        return InputGradient(self.geometry)(incoming, filters), by_filters

    def expand(self, *inputs: Node) -> Node:
        x, filters = inputs
        product = Matmul(False, True)(self._patch_matrices(x), self._filter_matrices(filters))
        return reshape(transpose(product, (1, 0, 2)), self.geometry.output_shape)


@dataclass(frozen=True)
class InputGradient(ConvolutionPass):
    """The input's gradient, from the output's gradient and the filters."""

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return self.geometry.input_shape, inputs[0].dtype

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        y, filters = node.inputs
        geometry = self.geometry
        return Convolution(geometry)(incoming, filters), FilterGradient(geometry)(incoming, y)

    def expand(self, *inputs: Node) -> Node:
        y, filters = inputs
        geometry, channels = self.geometry, self.geometry.filter_shape[-1]
        patches = Matmul()(self._output_matrices(y), self._filter_matrices(filters))
        patches = reshape(patches, (geometry.groups, geometry.places * geometry.taps, channels))
        shape = (*y.shape[:-1], *geometry.window.size, geometry.input_shape[-1])
        patches = reshape(transpose(patches, (1, 0, 2)), shape)
        x = Fold(geometry.window, geometry.padded_lengths)(patches)
        for axis, (before, after) in enumerate(geometry.padding, start=1):
            x = Slice(axis, range(before, x.shape[axis] - after))(x)
        return x


@dataclass(frozen=True)
class FilterGradient(ConvolutionPass):
    """The filters' gradient, from the input and the output's gradient."""

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return self.geometry.filter_shape, inputs[0].dtype

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        x, y = node.inputs
        return InputGradient(self.geometry)(y, incoming), Convolution(self.geometry)(x, incoming)

    def expand(self, *inputs: Node) -> Node:
        x, y = inputs
        product = Matmul(True, False)(self._output_matrices(y), self._patch_matrices(x))
        return reshape(product, self.geometry.filter_shape)


def pass_by_way_of(forward: Callable[[Node, Node], Node], node: Node) -> Node:
    """Rebuild the convolution pass ``node`` from ``forward``, another form of the forward pass.

    ``forward`` takes the input and the filters. A gradient pass is derived from it by autodiff.
    """
    first, second = node.inputs
    if isinstance(node.op, Convolution):
        return forward(first, second)
    unknown = input_node(node.shape, node.dtype)
    if isinstance(node.op, InputGradient):
        return gradients(forward(unknown, second), first, [unknown])[0]
    return gradients(forward(first, unknown), second, [unknown])[0]
