"""Takes batch norm's sums and gradients from the input of a convolution of single pixels.

Such a convolution is linear, ``y = x @ filters.T``. So the mean and variance of ``y`` follow from
the mean and covariance of ``x``, and all the gradients from one product of ``x`` with the incoming
gradient. Where ``y`` is much wider than ``x``, that saves most passes over it: backward does not
read ``y``, and its gradient is never formed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from distnet.compiler.patterns import behind_reshapes
from distnet.compiler.products import as_product
from distnet.compiler.target import Target
from distnet.graph.convolution import Convolution, FilterGradient, InputGradient
from distnet.graph.custom import CustomGradient
from distnet.graph.matmul import Matmul, OuterSum
from distnet.graph.movement import Reshape, broadcast_to, reshape
from distnet.graph.node import Node, scoped
from distnet.graph.normalization import BatchNorm, CentredBlend, CentredSum, PowerSum
from distnet.graph.pointwise import StopGradient, cast
from distnet.graph.reduction import Reduce, sum_to

SAME_VALUES = Reshape, StopGradient, CustomGradient


def by_way_of_moments(nodes: Sequence[Node], target: Target) -> dict[Node, Node]:
    """Other forms of some of ``nodes``, where the target finds them faster."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if not isinstance(node.op, SAME_VALUES):
            for source in node.inputs:
                readers[_origin(source)].append(node)

    forms: dict[Node, Node] = {}
    for y in nodes:
        if isinstance(y.op, Convolution) and as_product(y):
            groups = _groups_if_only_normalised(y, readers)
            if groups and target.prefers_moments(y, groups):
                forms |= _Moments(y, groups).forms(readers)
    return forms


def _origin(node: Node) -> Node:
    while isinstance(node.op, SAME_VALUES):
        node = node.inputs[0]
    return node


def _groups_if_only_normalised(y: Node, readers: dict[Node, list[Node]]) -> int | None:
    """The number of groups, if one batch norm reads ``y``, and gives it all of its gradient."""
    assert isinstance(y.op, Convolution)
    by_kind = {reader.op: reader for reader in readers[y]}
    norm = next((reader for reader in readers[y] if isinstance(reader.op, BatchNorm)), None)
    if norm is None or len(by_kind) < len(readers[y]):
        return None
    assert isinstance(norm.op, BatchNorm)
    expected = {norm.op, PowerSum(1), PowerSum(2), CentredSum(), CentredBlend()}
    if set(by_kind) != expected or norm.op.population.split or norm.shape[2] != y.shape[-1]:
        return None
    x, filters = map(behind_reshapes, y.inputs)
    passes = {(FilterGradient(y.op.geometry), x), (InputGradient(y.op.geometry), filters)}
    blend = by_kind[CentredBlend()]
    found = {
        (reader.op, source)
        for reader in readers[blend]
        for source in map(behind_reshapes, reader.inputs)
        if source is not blend
    }
    return norm.shape[0] if found and found <= passes else None


class _Moments:
    """Matrices are ``(groups, filters, channels)``, or have the channels on both sides."""

    def __init__(self, y: Node, groups: int) -> None:
        x, filters = y.inputs
        channels = x.shape[-1]
        self._y = y
        self._rows = x.size // (groups * channels)
        with scoped(y.scope):
            self._x = reshape(x, (groups, self._rows, channels))
            matrix = reshape(cast(filters, y.dtype.wide), (1, y.shape[-1], channels))
            self._filters = broadcast_to(matrix, (groups, *matrix.shape[1:]))
            self._x_mean = PowerSum(1)(self._x) * (1 / self._rows)
            self._y_with_x = Matmul()(self._filters, OuterSum()(self._x, self._x))

    def forms(self, readers: dict[Node, list[Node]]) -> dict[Node, Node]:
        (self._blend,) = (node for node in readers[self._y] if node.op == CentredBlend())
        rules: dict[type, Callable[[Node], Node]] = {
            PowerSum: self._power_sum,
            CentredSum: self._centred_sum,
            FilterGradient: self._filter_gradient,
            InputGradient: self._input_gradient,
        }
        forms = {}
        for node in (*readers[self._y], *readers[self._blend]):
            if rule := rules.get(type(node.op)):
                with scoped(node.scope):
                    forms[node] = reshape(cast(rule(node), node.dtype), node.shape)
        return forms

    @cached_property
    def _incoming_with_x(self) -> Node:
        incoming = self._blend.inputs[0]
        return OuterSum()(incoming, self._x) - _column(PowerSum(1)(incoming)) * self._x_mean

    def _power_sum(self, node: Node) -> Node:
        other = PowerSum(1)(self._x) if node.op == PowerSum(1) else self._y_with_x
        return _row_sums(self._filters * other)

    def _centred_sum(self, node: Node) -> Node:
        return _row_sums(self._filters * self._incoming_with_x)

    def _filter_gradient(self, node: Node) -> Node:
        _, _, slope, _, y_mean, through_variance = self._blend.inputs
        y_with_x = self._y_with_x - _column(y_mean * self._rows) * self._x_mean
        parts = _column(slope) * self._incoming_with_x + _column(through_variance) * y_with_x
        return sum_to(parts, (1, *parts.shape[1:]))

    def _input_gradient(self, node: Node) -> Node:
        incoming, incoming_mean, slope, _, _, through_variance = self._blend.inputs
        for_incoming = cast(_column(slope) * self._filters, node.dtype)
        weighted = _column(through_variance) * self._filters
        for_x = cast(Matmul(transpose_left=True)(self._filters, weighted), node.dtype)
        # The means go through the same rounded matrices as the rows, so that they cancel.
        total = Reduce("sum")
        offset = total(_column(incoming_mean) * for_incoming) + total(_column(self._x_mean) * for_x)
        return Matmul()(incoming, for_incoming) - offset + Matmul()(self._x, for_x)


def _column(row: Node) -> Node:
    return reshape(row, (row.shape[0], row.shape[2], 1))


def _row_sums(matrix: Node) -> Node:
    """One for each filter, as ``(groups, 1, filters)``."""
    groups, filters, _ = matrix.shape
    return reshape(sum_to(matrix, (groups, filters, 1)), (groups, 1, filters))
