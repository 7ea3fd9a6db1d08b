"""Sources with a row for each sample, which holds its inputs or the path of its file."""

import logging
import math
import posixpath
from collections.abc import Sequence
from functools import partial

import numpy as np

from distnet.data.files.locations import exists, listed_path, missing_file
from distnet.data.files.parts import PARTS, choose_parts, held_out_samples, part_of
from distnet.data.files.pictures.source import Pictures
from distnet.data.files.readers import is_picture
from distnet.data.files.source import NAMING_KEYS, Keys, Recipe, Source, listed
from distnet.data.files.tables import roles
from distnet.data.files.tables.features import (
    feature_matrix,
    learn_feature,
    new_categories,
    width_of,
)
from distnet.data.files.tables.table import Table
from distnet.data.samples import PlacedArray, Samples
from distnet.errors import Refused
from distnet.graph.node import Array
from distnet.urls import is_url

logger = logging.getLogger("distnet")

TABLE_KEYS = (*NAMING_KEYS, "ignore", "categories", "separator", "decimal", "header")


def open_tables(tables: Sequence[Table], keys: Keys) -> Source:
    first = tables[0]
    candidates = roles.named_columns(first, keys.inputs, "inputs") if keys.labelled else []
    files = [name for name in first.names if any(map(is_picture, first.first_texts(name)))]
    if "features" in keys.recipe or not set(files) & set(candidates or files):
        return Tables(tables, keys)
    return FileLists(tables, keys, [name for name in candidates if name in files][:1] + files)


class Rows(Source):
    """What both kinds share. ``taken`` has the columns that cannot be labels."""

    def __init__(
        self, tables: Sequence[Table], keys: Keys, taken: Sequence[str], is_list: bool
    ) -> None:
        self._tables, self._keys, first = tables, keys, tables[0]
        self._rows = np.arange(sum(map(len, tables)))
        self._taken = list(taken)
        if not keys.labelled:
            return
        self._taken += roles.named_columns(first, keys.ignore, "ignore")
        parts = np.repeat([part_of(t.path) for t in tables], [len(t) for t in tables])
        if part_column := roles.part_column(first):
            self._taken.append(part_column)
            parts = np.array([PARTS.get(text.lower()) for text in self._texts(part_column)])
        chosen = choose_parts(set(parts.tolist()))
        self._rows = np.flatnonzero([part in chosen for part in parts.tolist()])
        self.held_out = held_out_samples([chosen[part] for part in parts[self._rows].tolist()])
        if keys.groups:
            self._taken.append(first.require(keys.groups, "which data.groups names"))
            self.groups = self._texts(keys.groups)[self._rows]
            if (is_empty := self.groups == "").any():
                raise Refused(f"{self.place(is_empty.argmax())}: {keys.groups} has no value.")
        if self.target != "mask":
            self.label_names = tuple(roles.label_columns(first, keys, self._taken, is_list))
            self.labels = roles.read_label_cells(tables, self.label_names, keys)[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def place(self, row: int) -> str:
        return _place([(table.path, table.rows) for table in self._tables], self._rows, row)

    def _texts(self, name: str) -> Array:
        reason = f"which {self._tables[0].path} has"
        return np.concatenate([table.texts(table.require(name, reason)) for table in self._tables])

    def _naming(self) -> Recipe:
        """What lets a later file do without keys, or without a header."""
        first = self._tables[0]
        return {"header": first.names, "label_columns": list(self.label_names)}


class Tables(Rows):
    def __init__(self, tables: Sequence[Table], keys: Keys) -> None:
        keys.refuse_others("a table", *TABLE_KEYS)
        self._asked_for = roles.named_columns(tables[0], keys.inputs, "inputs")
        super().__init__(tables, keys, () if keys.labels else self._asked_for, is_list=False)

    def learn(self, rows: Array) -> Recipe:
        first = self._tables[0]
        categories = roles.named_columns(first, self._keys.categories, "categories")
        others = {*self._taken, *self.label_names}.difference(self._asked_for)
        names = [name for name in self._asked_for or first.names if name not in others]
        learned = {
            name: learn_feature(
                self._tables,
                name,
                self._rows[rows],
                is_category=name in categories,
                is_asked_for=bool(self._asked_for),
            )
            for name in names
            if name not in self.label_names
        }
        features = [feature for feature in learned.values() if feature]
        if left_out := [name for name, feature in learned.items() if not feature]:
            logger.info("Leaving out what is empty or seldom repeats: %s.", listed(left_out))
        if not features:
            raise Refused(
                f"{first.path} has no columns to learn from. It has {listed(first.names)}. "
                "Check data.separator, or name the columns in data.inputs."
            )
        shape = [sum(map(width_of, features))]
        return {"shape": shape, "features": features, "decimal": first.decimal, **self._naming()}

    def inputs(self, recipe: Recipe) -> Samples:
        features = recipe.get("features") or self._plain_features(recipe)
        matrix = feature_matrix(self._tables, features)
        if not self._keys.labelled:
            for table in self._tables:
                for warning in new_categories(table, features):
                    logger.warning(warning)
        matrix = matrix if len(matrix) == len(self) else matrix[self._rows]
        # The samples outlive the tables, which take far more memory.
        place = partial(_place, [(table.path, table.rows) for table in self._tables], self._rows)
        return PlacedArray(matrix.reshape(len(self), *recipe["shape"]), place)

    def _plain_features(self, recipe: Recipe) -> list[Recipe]:
        """For a model that was not trained on a table, a row holds a sample's values in order."""
        first, size = self._tables[0], math.prod(recipe["shape"])
        labels = self.label_names or list(map(first.find, roles.USUAL_LABELS))
        names = [name for name in first.names if name not in (*self._taken, *labels)]
        if len(names) != size:
            raise Refused(
                f"{first.path} has {len(names):,} columns of inputs, "
                f"but the model's inputs have shape {tuple(recipe['shape'])}."
            )
        return [{"name": name, "fill": None, "flag": False} for name in names]


class FileLists(Rows):
    """The first column of ``files`` has images or volumes, and another may have their masks."""

    def __init__(self, tables: Sequence[Table], keys: Keys, files: Sequence[str]) -> None:
        keys.refuse_others("a list of files", *TABLE_KEYS, "size", "channels", "folder")
        inputs, *others = dict.fromkeys(files)
        if keys.labels:
            masks = [x for x in roles.named_columns(tables[0], keys.labels, "labels") if x in files]
            inputs = next((name for name in files if name not in masks), inputs)
        else:
            masks = others if keys.labelled and keys.target in (None, "mask") else []
        self.target = "mask" if masks else None
        super().__init__(tables, keys, files, is_list=True)
        self._pictures = Pictures(self._paths(inputs), keys, self._paths(masks[0]) if masks else ())

    def learn(self, rows: Array) -> Recipe:
        return {**self._pictures.learn(rows), **self._naming()}

    def inputs(self, recipe: Recipe) -> Samples:
        return self._pictures.inputs(recipe)

    def masks(self, recipe: Recipe) -> Samples:
        return self._pictures.masks(recipe)

    def _paths(self, name: str) -> list[str]:
        paths = []
        for table in self._tables:
            folder = listed_path(posixpath.dirname(table.path), self._keys.folder or "")
            cells = table.cells(table.require(name, f"which {self._tables[0].path} has"))
            paths += [listed_path(folder, cell) if cell else "" for cell in cells]
        paths = [paths[row] for row in self._rows]
        for row, path in enumerate(paths):
            if not path:
                raise Refused(f"{self.place(row)}: {name} has no value.")
            # Asking a server about every file would take as long as reading them.
            if (row == 0 or not is_url(path)) and not exists(path):
                advice = "Paths count from the list's folder, or from data.folder."
                raise missing_file(self.place(row), path, advice)
        return paths


def _place(files: Sequence[tuple[str, Array]], used: Array, row: int) -> str:
    row = int(used[row])
    for path, rows in files:
        if row < len(rows):
            return f"{path} row {rows[row]}"
        row -= len(rows)
    raise IndexError(row)
