"""Sums of 64-bit fixed-point numbers, which come out the same in any order."""

from __future__ import annotations

from collections.abc import Sequence

from distnet import functions as F
from distnet.core.buckets import sum_over_ranks
from distnet.core.tensor import Tensor
from distnet.core.variable import Variable
from distnet.graph.collectives import Group
from distnet.graph.dtypes import DType

# One unit is about 1e-12, and a sum can reach about 4e6.
UNITS_IN_ONE = 2.0**40
LARGEST_SUM = 2.0**22


class ExactSums:
    """A sum for each of ``examples``, which gets ``terms`` terms.

    A term that could take its sum out of range, or is not finite, is counted instead of added.
    """

    def __init__(self, examples: Sequence[Tensor], terms: int) -> None:
        self._limit = LARGEST_SUM / terms
        self._sums = [Variable.zeros(example.shape, DType.int64) for example in examples]
        self._misfits = Variable.zeros((len(examples),), DType.int64)

    def add(self, terms: Sequence[Tensor]) -> None:
        misfits = []
        for total, term in zip(self._sums, terms, strict=True):
            value = term.astype(DType.float32)
            fits = abs(value) < self._limit
            total.assign(total + (F.where(fits, value, 0) * UNITS_IN_ONE).astype(DType.int64))
            misfits.append(F.where(fits, 0.0, 1.0).max())
        self._misfits.assign(self._misfits + F.stack(misfits).astype(DType.int64))

    def join(self, ranks: Group, bucket_bytes: int | None) -> None:
        """Replace each rank's sums with those of all ranks."""
        variables = [self._misfits, *self._sums]
        totals = sum_over_ranks([x.node for x in variables], ranks, bucket_bytes)
        for variable, total in zip(variables, totals, strict=True):
            variable.assign(Tensor.of(total))

    def totals(self) -> list[Tensor]:
        """The sums in FP32. One that left the range is infinite throughout."""
        return [
            F.where(self._misfits[index] > 0, float("inf"), total.astype(DType.float32))
            * (1 / UNITS_IN_ONE)
            for index, total in enumerate(self._sums)
        ]

    def clear(self) -> None:
        for variable in (self._misfits, *self._sums):
            variable.assign(F.zeros((), DType.int64))
