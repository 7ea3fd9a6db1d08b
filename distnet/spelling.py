"""Matching the names that people type with the valid ones."""

import difflib
import re
import unicodedata
from collections.abc import Iterable


def fold(name: object) -> str:
    """A name without case, width and separators, so that ``ResNet-20`` equals ``resnet20``."""
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def nearest(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that ``name`` is likely to be a misspelling of."""
    by_fold = {fold(candidate): candidate for candidate in valid}
    matches = difflib.get_close_matches(fold(name), by_fold, n=1)
    return by_fold[matches[0]] if matches else None


def suggestion(name: object, valid: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence with the nearest valid name. If none is near: ``otherwise``, or all of them."""
    choices = list(dict.fromkeys(valid))
    if (meant := nearest(name, choices)) and meant != name:
        return f"Did you mean {meant}?"
    if otherwise is not None:
        return otherwise
    return f"Choose from {', '.join(choices)}." if choices else "There are none here."
