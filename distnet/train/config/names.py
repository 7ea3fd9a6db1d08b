"""Matching the names that people type with the valid ones."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

# The path to a value: mapping keys and list indices.
Key = tuple[str | int, ...]


def dotted(key: Key) -> str:
    """A key as an override spells it."""
    return ".".join(map(str, key))


def fold(name: object) -> str:
    """A name without case, width and separators, so that ``ResNet-20`` equals ``resnet20``."""
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def find(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that ``name`` is a spelling of. An exact match wins."""
    matches = [candidate for candidate in valid if fold(candidate) == fold(name)]
    return max(matches, key=lambda candidate: candidate == name, default=None)


def nearest(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that ``name`` is likely to be a misspelling of."""
    by_fold = {fold(candidate): candidate for candidate in valid}
    matches = difflib.get_close_matches(fold(name), by_fold, n=1)
    return by_fold[matches[0]] if matches else None


def suggestion(name: object, valid: Iterable[str]) -> str:
    """A sentence that gives the nearest valid name, or all of them if none is near."""
    choices = list(dict.fromkeys(valid))
    if meant := nearest(name, choices):
        return f"Did you mean {meant}?"
    return f"Choose from {', '.join(choices)}." if choices else "There are none here."
