"""The keys of a config, as people type them."""

from collections.abc import Iterable

from distnet.spelling import fold

# The path to a value: mapping keys and list indices.
Key = tuple[str | int, ...]


def dotted(key: Key) -> str:
    """A key as an override spells it."""
    return ".".join(map(str, key))


def find(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that ``name`` is a spelling of. An exact match wins."""
    matches = [candidate for candidate in valid if fold(candidate) == fold(name)]
    return max(matches, key=lambda candidate: candidate == name, default=None)
