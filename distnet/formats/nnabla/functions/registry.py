"""How a function of nnabla's is described: by what reads its options and gives its computation.

nnabla leaves an option out of the file when it is 0 or false, so that is every option's default.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from distnet.core.tensor import Tensor
from distnet.formats.fields import Fields
from distnet.formats.imported import Blob
from distnet.graph.node import Shape

ANY_NUMBER = range(1, 2**16)
LONGEST_WINDOW = 4096


class Batch(NamedTuple):
    """The number of samples: of this call, and of the network when it was saved."""

    size: int
    declared: int


@dataclass(frozen=True)
class Operation:
    """``compute`` takes a `Blob` for each input, and gives one, or a list of them."""

    compute: Callable[..., Blob | list[Blob]]
    inputs: range = range(1, 2)
    """How many it can take."""
    filters: tuple[int, ...] = ()
    """The inputs that are best held with their channels last."""
    statistics: tuple[int, ...] = ()
    """The inputs that it changes in training, which it gets as flat variables."""
    takes_batch: bool = False
    """Whether ``compute`` also takes ``batch``, a `Batch`."""


Reader = Callable[[Fields], Operation]


class Function(NamedTuple):
    block: str
    """The field that holds its options."""
    read: Reader


FUNCTIONS: dict[str, Function] = {}


def function(kind: str, stem: str | None = None) -> Callable[[Reader], Reader]:
    """Registers the reader of the type ``kind``, whose options are in ``stem`` + ``_param``."""

    def register(read: Reader) -> Reader:
        FUNCTIONS[kind] = Function(f"{stem or kind.lower()}_param", read)
        return read

    return register


def exactly(count: int) -> range:
    return range(count, count + 1)


def window(options: Fields, name: str, least: int = 1) -> Shape:
    """A length for each spatial axis."""
    return tuple(options.section(name).integers("dim", least, LONGEST_WINDOW))


def flat(blob: Blob | None) -> Tensor | None:
    """A bias or a scale, if there is one, as a vector."""
    return None if blob is None else blob.channels_first().reshape(-1)
