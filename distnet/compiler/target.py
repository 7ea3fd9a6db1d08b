"""What a back end tells the compiler: the work it takes over, and what things cost there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from distnet.graph.node import Node

Runner = Callable[[int], None]
"""Starts some work, given the stream to start it on."""


class Product(NamedTuple):
    """Says that a node is its first input, as rows of ``depth``, times its second."""

    depth: int
    is_right_transposed: bool
    batches: int = 1
    """Among how many right matrices the rows are shared."""


@dataclass(frozen=True)
class Call:
    """A node that a library computes.

    ``bind`` takes the addresses of the node's inputs, the node and the workspace.
    """

    name: str
    bind: Callable[[Sequence[int]], Runner]
    workspace: int = 0
    leaves_room: bool = False
    """Whether the call leaves part of the device idle, so that others gain by running too."""
    product: Product | None = None
    """Set if the kernel that reads the node should compute this product itself."""


def never_bound(addresses: Sequence[int]) -> NoReturn:
    """The ``bind`` of a `Call` that only stands in a plan."""
    raise AssertionError("this call is never started")


class Target:
    """A device as the compiler sees it. Costs are in bytes of memory traffic."""

    launch_cost: float
    instruction_cost: float
    rows_per_setup: int
    """Over how many rows a kernel spreads the work that is the same for each of them."""
    max_vector_width = 0
    """The most elements that one explicit load moves, or 0 if the C compiler finds vectors."""
    widest_summed_row = 0
    """The widest row for which a row kernel can also take sums over the rows."""
    widest_kept_row = 0
    """The widest row of which a row kernel keeps costly values in arrays, from phase to phase."""
    smallest_chunked = 2**26
    """The bytes from which a product is worth computing in chunks, of at least ``chunk_rows``."""
    chunk_rows = 512
    side_streams = 0
    """How many streams there are for library calls that nothing waits for."""
    overlap = True
    """Whether collectives have a stream of their own."""

    def prepare(self, outputs: Sequence[Node]) -> list[Node]:
        """Rewrite ``outputs`` in ways that need a view of the whole graph."""
        return list(outputs)

    def takes_dense_layer(self, product: Node) -> bool:
        """Whether a library adds this product's bias, and gains from joining it with others.

        Its columns then have to be a multiple of every `vector_width`.
        """
        return False

    def rewrite(self, node: Node) -> Node | None:
        """A form of ``node`` that runs faster here, or None. It is not rewritten again."""
        return None

    def prefers_moments(self, convolution: Node, groups: int) -> bool:
        """Whether batch norm of ``groups`` after this convolution gains from `moments`."""
        return False

    def claim(self, node: Node) -> Call | None:
        """The library call for ``node``, if there is one. Collectives must be claimed."""
        raise NotImplementedError

    def parts(self, reduction: Node) -> int:
        """Into how many partial results a reduction is cut, so that it runs in parallel."""
        raise NotImplementedError

    def accumulates(self, reduction: Node) -> bool:
        """Whether a sum is added atomically to memory, which then starts each step as zero."""
        return False

    def vector_width(self, length: int, grain: int, elements: int, itemsize: int) -> int:
        """How many neighbours a kernel handles at once: a divisor of ``length``.

        The kernel has ``elements`` in all, its movements keep runs of ``grain`` of them together,
        and its narrowest large operand has ``itemsize``.
        """
        raise NotImplementedError
