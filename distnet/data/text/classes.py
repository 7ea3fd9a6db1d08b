"""Gives the labels of a token store their classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distnet.data.files.names import in_order
from distnet.data.files.source import listed
from distnet.data.text.store import Store
from distnet.errors import Refused
from distnet.graph.node import Array
from distnet.spelling import suggestion


def classes_of(store: Store, given: Sequence[str]) -> tuple[tuple[str, ...], Array]:
    """The names of the classes, and the class of each label.

    Args:
        given: The names, if a model or ``data.classes`` has them. Labels may then count from 0.
    """
    places = store.header.labels
    names = list(given) or _learned(store)
    numbers = {name: number for number, name in enumerate(names)}
    if len(numbers) < len(names):
        raise Refused(f"data.classes names a class twice: {listed(names)}.")
    if not any(name.isdecimal() for name in names) and all(x.isdecimal() for x in places):
        numbers = {str(number): number for number in range(len(names))}
    for label, place in places.items():
        if label not in numbers:
            owner = "the model's classes" if given else "the training labels"
            raise Refused(f"{place}: {label} is none of {owner}. {suggestion(label, numbers)}")
    return tuple(names), np.array([numbers[label] for label in places], np.int32)


def _learned(store: Store) -> list[str]:
    places = store.header.labels
    names = list(places)
    if store.header.share == 0:
        names = [names[number] for number in np.unique(store.train.values)]
    if len(names) < 2:
        raise Refused(f"Every text has the label {names[0]}. Set data.label to another column.")
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise Refused(
                f"{places[name]}: the label {name} differs only in case from {other}. Spell them "
                "alike, or list both in data.classes."
            )
    return in_order(names)
