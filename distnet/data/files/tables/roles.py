"""The columns of a table that are not inputs: its labels, its groups and its parts."""

import fnmatch
from collections import Counter
from collections.abc import Sequence

import numpy as np

from distnet.data.files.parts import PARTS
from distnet.data.files.source import Keys, Unclear, listed
from distnet.data.files.tables.features import column_numbers, loosely
from distnet.data.files.tables.table import Table, fold
from distnet.errors import Refused
from distnet.graph.node import Array

# In order of preference. A column named y beside one named x is a coordinate.
USUAL_LABELS = ("label", "labels", "target", "class", "classes", "outcome", "y")
USUAL_PARTS = ("split", "set", "subset", "part", "partition")
NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "?"}
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def named_columns(table: Table, names: Sequence[str], key: str) -> list[str]:
    """The columns that a key names, in which ``*`` stands for any text."""
    found = []
    for name in names:
        matches = [] if table.find(name) else fnmatch.filter(table.names, name)
        found += matches or [table.require(name, f"which data.{key} names")]
    return list(dict.fromkeys(found))


def label_columns(table: Table, keys: Keys, taken: Sequence[str], is_list: bool) -> list[str]:
    """The columns with labels. In a list of files, all that are not ``taken`` may be."""
    if keys.labels:
        return named_columns(table, keys.labels, "labels")
    learned = keys.recipe.get("label_columns")
    if learned and (all(map(table.find, learned)) or not is_list):
        return [table.require(name, "which holds the model's labels") for name in learned]
    excluded = set(taken)
    free = [name for name in table.names if name not in excluded]
    usual = [name for name in map(table.find, USUAL_LABELS) if name in free]
    usual = [name for name in usual if fold(name) != "y" or not table.find("x") or len(free) == 2]
    if len(usual) == 1 or (is_list and len(free) == 1):
        return usual or free
    if is_list and free and all(np.isin(_flags(table, name), (0, 1)).all() for name in free):
        return free
    words = [name for name in free if table.numbers(name)[1].mean() > 0.5]
    constant = [name for name in words if len(set(table.texts(name))) == 1 < len(words)]
    words, free = ([name for name in some if name not in constant] for some in (words, free))
    # The one column of words, at either end of a table of numbers.
    is_at_an_end = len(words) == 1 and words[0] in (free[0], free[-1])
    may_be_classes = not usual and keys.target in (None, "class")
    if is_at_an_end and may_be_classes and 2 * len(set(table.texts(words[0]))) <= len(table):
        return words
    if not free:
        raise Refused(f"{table.path} has no column of labels.")
    guess = (usual or free[::-1])[0]
    raise Unclear(
        f"{table.path} does not say which column holds the labels. Set data.labels, "
        f"as in data.labels={guess}. Its columns are {listed(table.names)}.",
        "labels",
        guess,
    )


def read_label_cells(tables: Sequence[Table], names: Sequence[str], keys: Keys) -> Array:
    """The labels as (N, K) numbers, or as text if one column has mostly words."""
    reason = f"which holds the labels in {tables[0].path}"
    columns = [[(table, table.require(name, reason)) for table in tables] for name in names]
    if len(names) > 1:
        return np.column_stack([np.hstack([_flags(*one) for one in column]) for column in columns])
    [column] = columns
    texts = np.concatenate([table.texts(name) for table, name in column])
    if names[0] in named_columns(tables[0], keys.categories, "categories"):
        return texts[:, None]
    values, is_word = np.hstack([table.numbers(name) for table, name in column])
    # A few words among many different numbers are mistakes. Among a few, they are classes.
    are_amounts = len(np.unique(values[is_word == 0])) > 10 * len(set(texts[is_word > 0]))
    is_text = keys.target == "multilabel" or not are_amounts or is_word.mean() > 0.5
    if keys.target != "number" and is_word.any() and (is_text or keys.target == "class"):
        return _one_spelling(texts)[:, None]
    if keys.target == "multilabel":
        return texts[:, None]
    advice = "Correct it, or set data.target to class."
    return np.concatenate([column_numbers(*one, advice) for one in column])[:, None]


def part_column(table: Table) -> str | None:
    """A column that puts each sample in train, val or test."""
    for name in filter(None, map(table.find, USUAL_PARTS)):
        if {text.lower() for text in table.texts(name)} <= PARTS.keys():
            return name
    return None


def _flags(table: Table, name: str) -> Array:
    """A column's numbers, with 1 for yes, 0 for no and NaN for other words."""
    values, is_word = table.numbers(name)
    if is_word.any():
        values[is_word] = [TRUTHS.get(text.lower(), np.nan) for text in table.texts(name)[is_word]]
    return values


def _one_spelling(texts: Array) -> Array:
    """Cat and cat are one class, under the commoner spelling. Short codes, like Aa, are exact."""
    spellings: dict[str, str] = {}
    chosen = {
        text: spellings.setdefault(loosely(text) if len(text) > 2 else text, text)
        for text, _ in Counter(texts.tolist()).most_common()
    }
    return np.array(["" if text in NO_LABEL else chosen[text] for text in texts], object)
