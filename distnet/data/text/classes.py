"""Gives the labels of a token store their classes."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from distnet.data.files.names import in_order
from distnet.data.files.source import listed
from distnet.data.heads import order_for_head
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


def classes_for_head(store: Store, head: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """The classes in the order of a pretrained head, if they are its own. Else none, and notes."""
    return order_for_head(_learned(store), head)


def _learned(store: Store) -> list[str]:
    places = store.header.labels
    names = list(places)
    if store.header.share == 0:
        names = [names[number] for number in np.unique(store.train.values)]
    if len(names) < 2:
        raise Refused(f"Every text has the label {names[0]}. Set data.label to another column.")
    _check_spellings(names, places)
    return in_order(names)


def _check_spellings(names: Sequence[str], places: Mapping[str, str]) -> None:
    """Refuse labels that are likely to be slips, and would each become a class."""
    advice = "Mend it, or list all classes in data.classes."
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            raise Refused(
                f"{places[name]}: the label {name} is nearly the same as {other}. {advice}"
            )
    words = [name for name in names if not name.lstrip("-").isdecimal()]
    if words and 2 * len(words) < len(names):
        raise Refused(
            f"{places[words[0]]}: the label {words[0]} stands among whole numbers. {advice}"
        )
