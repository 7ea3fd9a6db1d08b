"""Integer expressions with known ranges, which simplify the divisions that movements cause."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from distnet.graph.node import Shape


class Atom(NamedTuple):
    """A name, or ``function(argument, limit)``, whose value lies in ``range(length)``."""

    function: str
    length: int
    per_row: bool
    per_lane: bool
    argument: Index | None = None
    limit: int = 0


class Index:
    """A constant plus multiples of atoms. Division rounds down, as in Python."""

    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, terms: dict[Atom, int], constant: int = 0) -> None:
        self.terms = {atom: factor for atom, factor in terms.items() if factor and atom.length > 1}
        self.constant = constant
        extremes = [factor * (atom.length - 1) for atom, factor in self.terms.items()]
        self.low = constant + sum(extreme for extreme in extremes if extreme < 0)
        self.high = constant + sum(extreme for extreme in extremes if extreme > 0)
        self._hash = hash((frozenset(self.terms.items()), constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    @property
    def per_row(self) -> bool:
        return any(atom.per_row for atom in self.terms)

    @property
    def per_lane(self) -> bool:
        return any(atom.per_lane for atom in self.terms)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(terms, self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        terms = {atom: own * factor for atom, own in self.terms.items()}
        return Index(terms, self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._separate(divisor)
        if rest.high < divisor:
            return whole, rest
        # Terms below a common factor pass to the remainder. That keeps `lane` out of divisions.
        for factor in sorted({math.gcd(own, divisor) for own in rest.terms.values()}, reverse=True):
            coarse, fine = rest._separate(factor)
            if factor > 1 and fine.high < factor:
                quotient, remainder = divmod(coarse, divisor // factor)
                return whole + quotient, remainder * factor + fine
        quotient = rest._inside("QUOTIENT", divisor, rest.high // divisor + 1)
        return whole + quotient, rest._inside("MODULO", divisor, divisor)

    def is_multiple_of(self, divisor: int) -> bool:
        return all(number % divisor == 0 for number in (self.constant, *self.terms.values()))

    def clamped(self, length: int) -> Index:
        """The same value if it is in ``range(length)``, and else some value that is."""
        if self.low >= 0 and self.high < length:
            return self
        if self.high <= 0 or self.low >= length - 1:
            return Index({}, 0 if self.high <= 0 else length - 1)
        # Lanes that are all inside or all outside move together, and so stay one vector.
        lanes = max((atom.length for atom in self.terms if atom.per_lane), default=1)
        whole, rest = self._separate(lanes)
        if lanes > 1 and length % lanes == 0 and rest.high < lanes and not whole.per_lane:
            return whole.clamped(length // lanes) * lanes + rest
        return self._inside("CLAMP", length - 1, min(length, self.high + 1))

    def _separate(self, divisor: int) -> tuple[Index, Index]:
        """``whole`` and ``rest`` with ``self == whole * divisor + rest`` and ``rest >= 0``."""
        whole = {atom: own // divisor for atom, own in self.terms.items() if own % divisor == 0}
        others = {atom: own for atom, own in self.terms.items() if atom not in whole}
        rest = Index(others, self.constant)
        carried = rest.low // divisor
        return Index(whole, carried), rest - carried * divisor

    def _inside(self, function: str, limit: int, length: int) -> Index:
        return Index({Atom(function, length, self.per_row, self.per_lane, self, limit): 1})


ZERO = Index({})


def variable(name: str, length: int, per_row: bool = False, per_lane: bool = False) -> Index:
    return Index({Atom(name, length, per_row, per_lane): 1})


def unflatten(flat: Index, shape: Shape) -> list[Index]:
    """The coordinates of element number ``flat``."""
    coordinates = []
    for length in reversed(shape[1:]):
        flat, coordinate = divmod(flat, length)
        coordinates.append(coordinate)
    return [flat, *reversed(coordinates)] if shape else []


def flatten(coordinates: Sequence[Index], shape: Shape) -> Index:
    flat = ZERO
    for coordinate, length in zip(coordinates, shape, strict=True):
        flat = flat * length + coordinate
    return flat
