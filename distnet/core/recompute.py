"""Activation checkpointing: computing activations again in backward, in place of keeping them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from distnet.core import trees
from distnet.core.tensor import Tensor
from distnet.core.trace import active_trace
from distnet.graph.node import made_so_far
from distnet.graph.recomputation import recomputed


def recompute(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function or a module, so that backward computes its activations again.

    A compiled step then keeps only the function's inputs, as with ``torch.utils.checkpoint``. The
    results are the same: dropout drops the same elements again, and batch norm moves its running
    statistics once. Python code in the function runs only once.

    >>> for block in self.blocks:
    ...     x = recompute(block)(x)
    """

    @functools.wraps(function, updated=())
    def recomputing(*arguments: Any, **keywords: Any) -> Any:
        trace = active_trace.get()
        if trace is None or trace.known is not None:
            return function(*arguments, **keywords)
        earlier, writes = made_so_far(), len(trace.history)
        results = function(*arguments, **keywords)
        # What the function has assigned to a variable may be asked for its own gradient.
        written = {node for _, node in trace.history[writes:]}

        def marked(leaf: Any) -> Any:
            if not (isinstance(leaf, Tensor) and leaf.dtype.is_float):
                return leaf
            node = recomputed(leaf.node, earlier, written)
            return leaf if node is leaf.node else Tensor.of(node)

        return trees.map_leaves(marked, results)

    return recomputing
