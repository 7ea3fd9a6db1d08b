"""Sorting and comparing the names of files, arrays and classes."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any


def in_order(names: Sequence[str]) -> list[str]:
    """Sorted as people count, with ``part2`` before ``part10``."""

    def pieces(name: str) -> list[Any]:
        parts = re.split(r"([0-9]{1,18})", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(names, key=lambda name: (pieces(name), name))


def tidy(name: str) -> str:
    """A name with its accents composed, which macOS does not do, and its spaces made plain."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def words_of(name: str) -> list[str]:
    """The words of ``x_train``, ``xTrain`` or ``train1.h5``, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+", name)]
