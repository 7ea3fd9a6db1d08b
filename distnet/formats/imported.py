"""What the networks read from other frameworks' files have in common."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from distnet.core.tensor import Tensor
from distnet.core.variable import Variable
from distnet.graph.dtypes import DType
from distnet.graph.node import Shape, ShapeError, normalize_axis
from distnet.nn import Module

MAX_VALUES = 2**31
"""In one blob of an imported network, and in all its weights together."""
MAX_SAMPLE_VALUES = 2**28


@dataclass(frozen=True)
class Blob:
    """A value whose axes the file counts with channels first, and which may be held either way.

    Operations take the form that they need, so that a chain of convolutions transposes nothing.
    """

    held: Tensor
    is_channels_last: bool = False

    @property
    def shape(self) -> Shape:
        """As the file counts the axes."""
        shape = self.held.shape
        return (shape[0], shape[-1], *shape[1:-1]) if self._is_turned else shape

    def channels_first(self) -> Tensor:
        last = self.held.ndim - 1
        return self.held.transpose(0, last, *range(1, last)) if self._is_turned else self.held

    def channels_last(self) -> Tensor:
        if self.is_channels_last or self.held.ndim < 3:
            return self.held
        return self.held.transpose(0, *range(2, self.held.ndim), 1)

    def as_scores(self) -> Tensor:
        """With channels last. A map of one place, which many classifiers end in, is ``(N, C)``."""
        is_one_place = self.held.ndim > 2 and math.prod(self.shape[2:]) == 1
        return self.held.reshape(self.shape[:2]) if is_one_place else self.channels_last()

    def axis(self, axis: int) -> int:
        """The axis of ``held`` that the file calls ``axis``, which may count from the end."""
        axis, last = normalize_axis(axis, self.shape), self.held.ndim - 1
        return [0, last, *range(1, last)][axis] if self._is_turned else axis

    def holding(self, values: Tensor) -> Blob:
        """``values``, whose axes are in the order of ``held``."""
        return Blob(values, self.is_channels_last)

    def held_like(self, other: Blob) -> Tensor:
        """The values, with their axes in the order in which ``other`` holds its own."""
        return self.channels_last() if other.is_channels_last else self.channels_first()

    @property
    def _is_turned(self) -> bool:
        return self.is_channels_last and self.held.ndim > 2


class ImportedModel(Module):
    """An ordinary module: called on one input with its channels last, it gives scores to train on.

    Those are its main output with channels last, before any final softmax or loss.
    """

    input_shapes: dict[str, Shape]
    """The inputs that the file declares, batch and channels first, with 0 for a free length."""

    integer_inputs: Mapping[str, DType] = MappingProxyType({})
    """The type of each input that the file declares as integers or booleans."""

    optional_variables: frozenset[str] = frozenset()
    """The names of those that saved weights may lack. They then keep the network file's values."""

    takes_blue_first = False
    """Whether its weights are from Caffe, which reads pictures with blue as the first channel."""

    input_mean: tuple[float, ...] | None = None
    """What the file takes from stored inputs: one number, or one for each channel, red first."""
    input_std: float | None = None
    """What it then divides them by. The module does neither: they are defaults for the data."""

    def __call__(self, x: Tensor) -> Tensor:
        try:
            return self._scores_of(x)
        except ShapeError as error:
            if hint := self.size_hint(x):
                raise ShapeError(f"{error}{hint}") from error
            raise

    def size_hint(self, x: Tensor) -> str:
        """A sentence to add to an error, or nothing if the file allows the shape of ``x``."""
        if len(self.input_shapes) != 1:
            return ""
        (declared,) = self.input_shapes.values()
        turned = Blob(x, is_channels_last=True)
        if not declared or fits(turned.shape, declared) or fits(x.shape, declared):
            return ""
        lengths = ", ".join(str(length or "any") for length in declared[1:])
        return (
            f" The file declares samples of [{lengths}], and these are {list(x.shape[1:])} "
            "with channels last."
        )

    def _scores_of(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def outputs(self, inputs: Mapping[str, Blob]) -> dict[str, Blob]:
        """Each output under its name, as the file defines it, a final softmax included."""
        raise NotImplementedError


def expected_variables(model: Module, saved: Container[str]) -> dict[str, Variable]:
    """The variables of ``model``, less the optional ones that are not among the ``saved`` names."""
    optional = {
        f"{prefix}.{name}".lstrip(".")
        for prefix, part in model.modules().items()
        if isinstance(part, ImportedModel)
        for name in part.optional_variables
    }
    return {k: x for k, x in model.variables().items() if k in saved or k not in optional}


def fits(shape: Shape, declared: Shape) -> bool:
    pairs = zip(shape[1:], declared[1:], strict=False)
    return len(shape) == len(declared) and all(wanted in (0, length) for length, wanted in pairs)


def numbered(names: Iterable[str]) -> list[str]:
    """``names`` for a module's parts, with the repeated ones numbered, as in ``relu#2``."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


def check_size(shape: Shape) -> None:
    """Raise `ShapeError` for a blob that is empty, or larger than any real network's."""
    if min(shape, default=1) < 1:
        raise ShapeError(f"Shape {shape} has nothing in it.")
    if math.prod(shape) > MAX_VALUES or math.prod(shape[1:]) > MAX_SAMPLE_VALUES:
        raise ShapeError(
            f"Shape {shape} is too large: a blob has at most {MAX_VALUES:,} values, "
            f"and {MAX_SAMPLE_VALUES:,} for each sample."
        )
