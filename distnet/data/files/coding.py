"""Which output of a model stands for which label: learned once, and applied to every part."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distnet.data.description import Description, Target
from distnet.data.files.labels import Labels
from distnet.data.files.source import Recipe, Source, listed
from distnet.errors import Refused
from distnet.graph.node import Array

Classes = Sequence[str] | Mapping[Any, str]
"""Names in the order of the labels, or by the label that stands for each."""
NUMBER = re.compile(r"-?\d+|#[0-9a-f]{6}")


class UnknownLabel(Refused):
    """A label for which the model has no output."""


@dataclass(frozen=True)
class Coding:
    """A model's outputs, in order."""

    target: Target
    names: tuple[str, ...]
    values: tuple[str, ...]
    """What stands for each in the files. It is the name, unless numbers have been given names."""
    ignored: tuple[str, ...] = ()
    """The values in masks that mark a place as unlabelled. They have no output."""
    by_name: bool = False
    """Whether files that name their own classes are matched by those names, not by the values."""

    @classmethod
    def of(cls, description: Description) -> Self:
        names, values, recipe = (
            description.class_names,
            description.label_values,
            description.recipe,
        )
        ignored = tuple(recipe.get("ignored", ()))
        return cls(description.label_target, names, values, ignored, recipe.get("by_name", False))

    def as_recipe(self) -> Recipe:
        """The entries from which `of` restores this."""
        values = list(self.values) if self.values != self.names else None
        entries = {"values": values, "ignored": list(self.ignored), "by_name": self.by_name}
        return {key: entry for key, entry in entries.items() if entry}

    @classmethod
    def naming(cls, target: Target, seen: Sequence[str], classes: Classes) -> Self:
        """The outputs for the labels that training has ``seen``, unless ``classes`` lists them."""
        values = _values_of(seen, classes)
        names = tuple(classes.values() if isinstance(classes, Mapping) else classes)
        if not names:
            values = names = tuple(seen)
        if len(set(names)) < len(names):
            raise Refused(f"Two classes have the same name, among {listed(names)}.")
        if len(names) < 2 and target in ("class", "mask"):
            raise Refused(
                f"The training labels have only the class {listed(names)}, and it takes two. "
                "Check data.labels, or list them all in data.classes."
            )
        return cls(target, names, values)

    def outputs(self, source: Source, seen: Sequence[str]) -> dict[str, int]:
        """The output for each text that a label of ``source`` may have. ``seen`` are its labels."""
        by_name = {name: output for output, name in enumerate(self.names)}
        if source.description:
            return by_name
        if own := self.own_names(source, seen):
            return {value: by_name[name] for value, name in own.items() if name in by_name}
        return by_name | {value: output for output, value in enumerate(self.values)}

    def own_names(self, source: Source, seen: Sequence[str]) -> dict[str, str]:
        """The name of each of a source's labels, if it may number its classes in its own way."""
        classes = source.classes
        names = tuple(classes.values() if isinstance(classes, Mapping) else classes)
        is_same_list = not isinstance(classes, Mapping) and names == self.names
        # Words cannot be matched with classes that training knew only by number.
        is_comparable = _are_numbers(names) or not _are_numbers(self.names)
        if not self.by_name or is_same_list or not is_comparable:
            return {}
        return dict(zip(_values_of(seen, classes), names, strict=True))

    def encode(self, source: Source, labels: Labels, rows: Array) -> Array:
        """The labels of ``rows`` in the form that `Description` gives."""
        outputs, own = self.outputs(source, labels.names), self.own_names(source, labels.names)
        shown = [own.get(name, name) for name in labels.names]
        found = np.array([outputs.get(name, -1) for name in labels.names], np.int32)
        values = labels.values[rows]
        if self.target == "class":
            if (unseen := found[values] < 0).any():
                first = unseen.argmax()
                raise self.unseen(source.place(int(rows[first])), shown[values[first]])
            return found[values]
        if self.target == "number":
            if len(found) != len(self.names):
                raise Refused(
                    f"{source.place(0)} has {len(found)} numbers as its label, but training has "
                    f"{len(self.names)}: {listed(self.names)}."
                )
            return values[:, np.argsort(found)] if (found >= 0).all() else values
        if (unseen := values.astype(bool) & (found < 0)).any():
            first, column = np.argwhere(unseen)[0]
            raise self.unseen(source.place(int(rows[first])), shown[column])
        flags = np.zeros((len(rows), len(self.names)), np.uint8)
        flags[:, found[found >= 0]] = values[:, found >= 0]
        return flags

    def unseen(self, place: str, label: str) -> Refused:
        return UnknownLabel(
            f"{place} has the label {label!r}, which training does not have. "
            f"Its classes are {listed(self.names)}."
        )


def learn_coding(labels: Labels, rows: Array, classes: Classes) -> Coding:
    """The outputs for the training samples in ``rows``."""
    seen = labels.names
    if labels.target == "class":
        seen = tuple(labels.names[number] for number in np.unique(labels.values[rows]))
    return Coding.naming(labels.target, seen, classes)


def _values_of(seen: Sequence[str], classes: Classes) -> tuple[str, ...]:
    """What stands for each of ``classes`` in files whose labels are those ``seen``."""
    if isinstance(classes, Mapping):
        return tuple(map(str, classes))
    if set(seen) <= set(classes) or not _are_numbers(seen):
        return tuple(classes)
    if len(seen) == len(classes):
        return tuple(seen)
    first = int("0" not in seen and str(len(classes)) in seen)
    return tuple(str(first + n) for n in range(len(classes)))


def _are_numbers(texts: Sequence[str]) -> bool:
    return all(map(NUMBER.fullmatch, texts))
