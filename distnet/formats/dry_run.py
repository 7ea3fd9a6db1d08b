"""Calling a model on inputs that have no values, to learn its shapes or its graph."""

from collections.abc import Iterator
from contextlib import contextmanager

from distnet.core.context import using
from distnet.core.tensor import Tensor
from distnet.core.trace import Trace, tracing
from distnet.graph.dtypes import DType
from distnet.graph.node import Shape, input_node


def placeholder(shape: Shape, dtype: DType = DType.float32) -> Tensor:
    return Tensor(input_node(shape, dtype))


@contextmanager
def dry_run() -> Iterator[None]:
    """Inside, a model evaluates a whole batch in one process, and nothing is computed."""
    with tracing(Trace(eager=False)), using(training=False, placement=None):
        yield
