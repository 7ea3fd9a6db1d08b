"""The names and layouts that a model's variables have in transformers' files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from distnet.graph.node import Array

OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}


@dataclass(frozen=True, kw_only=True)
class Names:
    """How the variables of one kind of model map to tensors in a file."""

    body: str
    """The prefix of all but the head, which the file of a model without a head lacks."""
    head: Mapping[str, str]
    """The layers outside the body, or that a pretrained body may lack, with their full names."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """transformers' name for each dotted piece of a name that differs."""
    module_parts: Mapping[str, str] | None = None
    """The same for its modules, by which peft goes, if it renames them while loading."""
    axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By a pattern for a variable, the order in which the file has its axes."""
    unused: tuple[str, ...] = ()
    """Patterns, without the prefix, for constants and for heads that only pretraining needs."""

    def stored(self, name: str) -> str:
        """The name in a file for a variable or a layer."""
        layer, dot, rest = name.partition(".")
        if layer in self.head:
            return f"{self.head[layer]}{dot}{rest}"
        if self.parts:
            pieces = "|".join(map(re.escape, sorted(self.parts, key=len, reverse=True)))
            name = re.sub(rf"\b({pieces})\b", lambda found: self.parts[found[0]], name)
        return f"{self.body}.{name}"

    def plain(self, stored: str) -> str:
        """A name in a file without the prefix, and with today's words for a norm's parameters."""
        layer, dot, ending = stored.removeprefix(f"{self.body}.").rpartition(".")
        return f"{layer}{dot}{OLD_ENDINGS.get(ending, ending)}"

    def is_unused(self, stored: str) -> bool:
        return any(fnmatchcase(self.plain(stored), pattern) for pattern in self.unused)

    def order(self, name: str, rank: int) -> tuple[int, ...]:
        """The axes of the variable ``name``, in the order that the file has them."""
        fitting = (axes for pattern, axes in self.axes.items() if fnmatchcase(name, pattern))
        return next(fitting, tuple(range(rank)))

    def as_stored(self, name: str, value: Array) -> Array:
        """The value of the variable ``name``, in the file's layout."""
        return value.transpose(self.order(name, value.ndim))
