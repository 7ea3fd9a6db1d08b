"""The matrix product."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

from distnet.graph.dtypes import DType
from distnet.graph.movement import Transpose, reshape, transpose
from distnet.graph.node import Array, Gradients, Node, Op, Shape, ShapeError
from distnet.graph.pointwise import cast
from distnet.graph.reduction import reduce


@dataclass(frozen=True)
class Matmul(Op):
    """A batched matrix product, accumulated in at least FP32. Leading axes must be equal."""

    transpose_left: bool = False
    transpose_right: bool = False

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        left, right = inputs
        rows, depth = left.shape[-2:][:: -1 if self.transpose_left else 1]
        other_depth, columns = right.shape[-2:][:: -1 if self.transpose_right else 1]
        if depth != other_depth or left.shape[:-2] != right.shape[:-2]:
            raise ShapeError(
                f"Matrices of shapes {(*left.shape[:-2], rows, depth)} and "
                f"{(*right.shape[:-2], other_depth, columns)} cannot be multiplied."
            )
        return (*left.shape[:-2], rows, columns), left.dtype

    def simplify(self, *inputs: Node) -> Node | None:
        left, right = inputs
        if left.op == Transpose(_last_two_swapped(left)):
            return replace(self, transpose_left=not self.transpose_left)(left.inputs[0], right)
        if right.op == Transpose(_last_two_swapped(right)):
            return replace(self, transpose_right=not self.transpose_right)(left, right.inputs[0])
        return None

    def depth(self, node: Node) -> int:
        """The length of the axis that is summed over."""
        return node.inputs[0].shape[-2 if self.transpose_left else -1]

    def flops(self, node: Node) -> int:
        return 2 * node.size * self.depth(node)

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        left, right = node.inputs
        if self.transpose_left:
            by_left = Matmul(self.transpose_right, True)(right, incoming)
        else:
            by_left = Matmul(False, not self.transpose_right)(incoming, right)
        if self.transpose_right:
            by_right = Matmul(True, self.transpose_left)(incoming, left)
        else:
            by_right = Matmul(not self.transpose_left, False)(left, incoming)
        return by_left, by_right

    def evaluate(self, *arrays: Array) -> Array:
        left, right = arrays
        left = left.swapaxes(-1, -2) if self.transpose_left else left
        right = right.swapaxes(-1, -2) if self.transpose_right else right
        return left @ right

    def as_sum(self, left: Node, right: Node) -> Node:
        """Rewrite the product as a sum of pointwise products, for where no library takes it."""
        shape, dtype = self.infer(left, right)
        left = swap_last_two(left) if self.transpose_left else left
        right = swap_last_two(right) if self.transpose_right else right
        left = reshape(cast(left, dtype.wide), (*left.shape, 1))
        right = reshape(cast(right, dtype.wide), (*right.shape[:-2], 1, *right.shape[-2:]))
        return cast(reshape(reduce("sum", left * right, [len(shape) - 1]), shape), dtype)


@dataclass(frozen=True)
class Affine(Op):
    """A linear layer with its bias, ``x @ weight.T + bias``, in 2D. Only the compiler makes it."""

    product: ClassVar[Matmul] = Matmul(transpose_right=True)

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return self.product.infer(*inputs[:2])

    def flops(self, node: Node) -> int:
        return self.product.flops(node)

    def expand(self, *inputs: Node) -> Node:
        return self.product(*inputs[:2]) + inputs[2]


@dataclass(frozen=True)
class WideProduct(Op):
    """A ``product`` whose result stays in at least FP32, as tensor cores can leave it."""

    product: Matmul

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        shape, dtype = self.product.infer(*inputs)
        return shape, dtype.wide

    def flops(self, node: Node) -> int:
        return self.product.flops(node)

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        widened = tuple(cast(x, node.dtype) for x in node.inputs)
        parts = self.product.gradient(Node(self.product, widened, node.shape, node.dtype), incoming)
        return [part and cast(part, node.inputs[0].dtype) for part in parts]

    def expand(self, *inputs: Node) -> Node:
        return self.product(*(cast(x, x.dtype.wide) for x in inputs))


@dataclass(frozen=True)
class OuterSum(WideProduct):
    """``left.T @ right`` for two ``(groups, rows, columns)``: the sum of rows' outer products."""

    product: Matmul = field(default=Matmul(transpose_left=True))

    def in_parts(self, node: Node, parts: int) -> Node:
        """Rewrite the sum as split-K: each group's rows in ``parts`` that are added last."""
        groups, rows, _ = node.inputs[0].shape
        pieces = (reshape(x, (groups * parts, rows // parts, x.shape[2])) for x in node.inputs)
        partial_sums = reshape(self(*pieces), (groups, parts, node.size // groups))
        return reshape(reduce("sum", partial_sums, [1]), node.shape)


def _last_two_swapped(x: Node) -> tuple[int, ...]:
    *leading, rows, columns = range(len(x.shape))
    return (*leading, columns, rows)


def swap_last_two(x: Node) -> Node:
    """Transpose the last two axes."""
    return transpose(x, _last_two_swapped(x))
