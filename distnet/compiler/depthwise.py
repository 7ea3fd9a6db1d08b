"""A depthwise convolution as sums of pointwise products, which become one direct kernel a pass."""

from __future__ import annotations

from distnet.graph.convolution import Geometry, pass_by_way_of
from distnet.graph.movement import pad, reshape, transpose
from distnet.graph.node import Node
from distnet.graph.pointwise import cast
from distnet.graph.reduction import reduce
from distnet.graph.windows import Unfold


def direct_form(node: Node, geometry: Geometry) -> Node:
    """Rewrite a pass of a depthwise convolution without a matrix product."""
    return pass_by_way_of(lambda x, filters: _forward(geometry, x, filters), node)


def _forward(geometry: Geometry, x: Node, filters: Node) -> Node:
    places, taps, channels = geometry.places, geometry.taps, geometry.groups
    patches = Unfold(geometry.window)(pad(cast(x, x.dtype.wide), geometry.padding, first_axis=1))
    weights = transpose(reshape(cast(filters, x.dtype.wide), (channels, taps)), (1, 0))
    products = reshape(patches, (places, taps, channels)) * reshape(weights, (1, taps, channels))
    return cast(reshape(reduce("sum", products, [1]), geometry.output_shape), x.dtype)
