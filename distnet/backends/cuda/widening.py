"""Rewrites convolutions with few channels, which would leave tensor cores mostly idle.

Channels can be padded with zeros. And several neighbouring pixels can be seen as one pixel with
all of their channels: that moves no data, and needs only the filters to be rearranged. Narrow
groups can be seen as one group, whose filters are zero on the other groups' channels.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

from distnet.graph.convolution import Convolution, Geometry, InputGradient, pass_by_way_of
from distnet.graph.matmul import Matmul
from distnet.graph.movement import Pad, Slice, positions, reshape, transpose
from distnet.graph.node import Node
from distnet.graph.pointwise import apply, where
from distnet.graph.windows import Fold, Unfold, Window

# Tensor cores take channels in runs of 8, and are busy with 64.
CHANNEL_RUN = 8
ENOUGH_CHANNELS = 64
MIN_PACKED_CHANNELS = 16
MAX_PACKED_FILTERS = 512
# The stride of a smaller patch fits a packed form.
MIN_PATCH_PIXELS = 49


@dataclass(frozen=True)
class Widened(Geometry):
    """Marks the geometry of a rewritten convolution, so that it is not rewritten again."""


class Form(NamedTuple):
    """An equivalent of the convolution ``original``, padded to ``channels`` and ``filters``.

    It has one group, and packs ``pixels`` neighbouring output pixels into one. With 0, nothing is
    packed, even where the stride is more than 1.
    """

    original: Geometry
    channels: int
    filters: int
    pixels: int

    @property
    def _input_pixels(self) -> int:
        return self.pixels * self.original.stride[-1]

    @property
    def geometry(self) -> Geometry:
        """The geometry of the rewritten convolution."""
        old = self.original
        *leading, width, _ = old.input_shape
        *size, length = old.filter_shape[1:-1]
        if not self.pixels:
            shapes = (*leading, width, self.channels), (self.filters, *size, length, self.channels)
            return Widened(*shapes, old.stride, old.padding, old.dilation)
        pack, before = self._input_pixels, old.padding[-1][0]
        reach = (self.pixels - 1) * old.stride[-1] + length - 1 - before
        sides = -(-before // pack), reach // pack
        return Widened(
            (*leading, width // pack, pack * self.channels),
            (self.pixels * self.filters, *size, sum(sides) + 1, pack * self.channels),
            (*old.stride[:-1], 1),
            (*old.padding[:-1], sides),
            old.dilation,
        )

    def compute(self, node: Node) -> Node:
        """Rewrite ``node``, a pass of the original convolution, as the same pass of this form."""
        return pass_by_way_of(self._forward, node)

    def _forward(self, x: Node, filters: Node) -> Node:
        geometry, last = self.geometry, len(x.shape) - 1
        if self.original.groups > 1:
            filters = _block_diagonal(filters, self.original.groups)
        x, filters = (Pad(last, 0, self.channels - x.shape[-1])(each) for each in (x, filters))
        filters = Pad(0, 0, self.filters - filters.shape[0])(filters)
        if self.pixels:
            filters = self._shifted_copies(filters)
        y = Convolution(geometry)(reshape(x, geometry.input_shape), filters)
        *places, kept = self.original.output_shape
        return Slice(last, range(kept))(reshape(y, (*places, self.filters)))

    def _shifted_copies(self, filters: Node) -> Node:
        """Copy the filters for each packed output pixel, each copy shifted by one more stride."""
        geometry, stride = self.geometry, self.original.stride[-1]
        length, channels = filters.shape[-2:]
        span = geometry.filter_shape[-2] * self._input_pixels
        first = geometry.padding[-1][0] * self._input_pixels - self.original.padding[-1][0]
        rows = reshape(filters, (filters.size // (length * channels), length, channels))
        rows = Pad(1, first + (self.pixels - 1) * stride, span - first - length)(rows)
        copies = Unfold(Window((span,), (stride,), (1,)))(rows)
        copies = Slice(1, range(self.pixels)[::-1])(copies)
        return reshape(transpose(copies, (1, 0, 2, 3)), geometry.filter_shape)


def _block_diagonal(filters: Node, groups: int) -> Node:
    """Spread the filters of ``groups`` over all channels, with zeros outside their own group's."""
    *leading, channels = filters.shape
    blocks = reshape(filters, (groups, filters.size // (groups * channels), 1, channels))
    pairs = groups, 1, groups, 1
    is_own = apply("equal", positions(pairs, 0), positions(pairs, 2))
    return reshape(where(is_own, blocks, 0), (*leading, groups * channels))


def as_patch_product(node: Node, geometry: Geometry) -> Node | None:
    """Rewrite a pass of a patch embedding, as in a vision transformer, as a matrix product.

    That is a convolution of few channels whose windows tile the input. Returns None for any other.
    """
    _, *lengths, channels = geometry.input_shape
    counts, size = geometry.output_shape[1:-1], geometry.window.size
    is_tiled = size == geometry.stride and lengths == [*map(operator.mul, counts, size)]
    is_plain = not any(map(any, geometry.padding)) and max(geometry.dilation) == 1
    if not (is_tiled and is_plain and channels < CHANNEL_RUN and geometry.taps >= MIN_PATCH_PIXELS):
        return None

    def forward(x: Node, filters: Node) -> Node:
        patches, depth = Unfold(geometry.window)(x), geometry.taps * channels
        matrices = (reshape(each, (each.size // depth, depth)) for each in (patches, filters))
        return reshape(Matmul(transpose_right=True)(*matrices), geometry.output_shape)

    return pass_by_way_of(forward, node)


def without_gaps(node: Node) -> Node | None:
    """Rewrite a strided 1×1 convolution's input gradient to compute only its nonzero pixels.

    The kernel that reads the gradient inserts the zeros, so they are never stored. Returns None for
    any other node.
    """
    if not isinstance(node.op, InputGradient):
        return None
    old = node.op.geometry
    if old.taps > 1 or {*old.stride} == {1} or any(map(any, old.padding)):
        return None
    *places, _ = old.output_shape
    channels, ones = old.input_shape[-1], old.window.size
    compact = InputGradient(replace(old, input_shape=(*places, channels), stride=ones))
    patches = reshape(compact(*node.inputs), (*places, *ones, channels))
    return Fold(Window(ones, old.stride, ones), old.input_shape[1:-1])(patches)


def padded_form(geometry: Geometry) -> Form:
    """The form that only pads channels and filters to multiples of `CHANNEL_RUN`."""
    channels, filters = geometry.input_shape[-1], geometry.filter_shape[0]
    return Form(geometry, channels + -channels % CHANNEL_RUN, filters + -filters % CHANNEL_RUN, 0)


def packed_forms(geometry: Geometry) -> list[Form]:
    """The forms that are worth timing against `padded_form`."""
    plain = padded_form(geometry)
    if geometry.input_shape[-1] <= CHANNEL_RUN // 2:
        plain = plain._replace(channels=CHANNEL_RUN // 2)
    stride, width = geometry.stride[-1], geometry.output_shape[-2]
    tiles_input = geometry.input_shape[-2] == width * stride
    if not tiles_input or geometry.dilation[-1] > 1:
        return []
    return [
        plain._replace(pixels=pixels)
        for pixels in (1, 2, 4, 8)
        if width % pixels == 0
        and pixels * stride > 1
        and MIN_PACKED_CHANNELS <= pixels * stride * plain.channels <= ENOUGH_CHANNELS
        and pixels * stride * plain.channels % CHANNEL_RUN == 0
        and pixels * plain.filters <= MAX_PACKED_FILTERS
    ]
