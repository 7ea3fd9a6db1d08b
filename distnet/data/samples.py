"""Arrays that are read one at a time, since all of them together may not fit in memory."""

from __future__ import annotations

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from distnet.errors import Refused
from distnet.graph.node import Array, Shape

Window = tuple[slice, ...]
"""A box inside a sample: a slice for each spatial axis, or none for the whole."""

# Threads that read one sample at a time spend it on handing each other the interpreter's lock.
LONGEST_RUN = 16
RUN_BYTES = 2**22


class BadSample(Refused):
    """A sample that cannot be used. The message names its file and row."""


class Samples(ABC):
    """Inputs with their channels last, or masks, which have no channel axis.

    Several threads may read at once. A read raises `BadSample` for what cannot be trained on.
    """

    shape: Shape
    """The shape of one sample, with 0 for an axis along which they differ."""
    dtype: np.dtype
    """uint8 or float32 for inputs, and uint8 or int32 for masks."""
    run_length = 1
    """How many samples `read_run` reads faster together than apart."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, row: int, window: Window = ()) -> Array:
        """One sample, or a part of it. The caller does not change what it gets."""

    def place(self, row: int) -> str:
        """Where the user finds a sample: its file, and its row if that holds several."""
        return f"sample {row}"

    def shape_of(self, row: int) -> Shape:
        return self.shape

    def read_run(self, rows: Sequence[int], out: Array) -> None:
        """Put whole samples in the rows of ``out``, which is contiguous."""
        for place, row in enumerate(rows):
            out[place] = self.read(row)

    def subset(self, rows: Array) -> Samples:
        """The samples with these numbers, in their order."""
        return _Subset(self, rows)


class ArraySamples(Samples):
    """The rows of an array in memory."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape, self.dtype = array.shape[1:], array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def read(self, row: int, window: Window = ()) -> Array:
        return self.array[row, ...][window or ...]


class PlacedArray(ArraySamples):
    """Rows in memory that remember where they were read."""

    def __init__(self, array: Array, place: Callable[[int], str]) -> None:
        super().__init__(array)
        self._place = place

    def place(self, row: int) -> str:
        return self._place(row)

    def subset(self, rows: Array) -> Samples:
        place = self._place
        return PlacedArray(self.array[rows], lambda row: place(int(rows[row])))


class Joined(Samples):
    """Several runs of samples, one after the other."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self._parts = parts
        self._starts = [0, *itertools.accumulate(map(len, parts))]
        self.shape = common_shape(part.shape for part in parts)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.run_length = min(part.run_length for part in parts)

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, row: int, window: Window = ()) -> Array:
        part, inner = self._find(row)
        return part.read(inner, window).astype(self.dtype, copy=False)

    def place(self, row: int) -> str:
        part, inner = self._find(row)
        return part.place(inner)

    def shape_of(self, row: int) -> Shape:
        part, inner = self._find(row)
        return part.shape_of(inner)

    def read_run(self, rows: Sequence[int], out: Array) -> None:
        for part, found in itertools.groupby(map(self._find, rows), key=lambda pair: pair[0]):
            inner = [row for _, row in found]
            part.read_run(inner, out[: len(inner)])
            out = out[len(inner) :]

    def _find(self, row: int) -> tuple[Samples, int]:
        index = bisect.bisect_right(self._starts, row) - 1
        return self._parts[index], int(row) - self._starts[index]


class _Subset(Samples):
    def __init__(self, whole: Samples, rows: Array) -> None:
        self._whole, self._rows = whole, rows
        self.shape, self.dtype, self.run_length = whole.shape, whole.dtype, whole.run_length

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, row: int, window: Window = ()) -> Array:
        return self._whole.read(int(self._rows[row]), window)

    def place(self, row: int) -> str:
        return self._whole.place(int(self._rows[row]))

    def shape_of(self, row: int) -> Shape:
        return self._whole.shape_of(int(self._rows[row]))

    def read_run(self, rows: Sequence[int], out: Array) -> None:
        self._whole.read_run([int(self._rows[row]) for row in rows], out)


def as_samples(values: Array | Samples) -> Samples:
    return values if isinstance(values, Samples) else ArraySamples(values)


def run_length_for(shape: Shape, dtype: np.dtype) -> int:
    """How many such samples make a run."""
    return max(1, min(LONGEST_RUN, RUN_BYTES // (math.prod(shape) * dtype.itemsize)))


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The lengths on which the shapes agree, and 0 for the others."""
    return tuple(axis[0] if len(set(axis)) == 1 else 0 for axis in zip(*set(shapes), strict=True))
