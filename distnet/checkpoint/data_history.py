"""What checkpoints and models record of a run's data, and what a later job makes of that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from distnet.checkpoint.data_fingerprint import fingerprint_of
from distnet.data import Dataset
from distnet.data.description import Description
from distnet.data.history import History, SplitRecord

# A change to one of these settings asks for other classes,
CLASS_KEYS = {"data.name", "data.target", "data.labels", "data.classes"}
# and to one of these, for other preprocessing.
PREPROCESSING_KEYS = {
    *CLASS_KEYS,
    *("data.inputs", "data.ignore", "data.categories", "data.decimal"),
    *("data.size", "data.channels", "data.per_file", "data.mean", "data.std"),
}


def trained_on(dataset: Dataset, version: int) -> dict[str, Any]:
    """Describe a run's data in JSON's types: its size, its fingerprint and its split."""
    return {
        "count": len(dataset.train) + len(dataset.val),
        **fingerprint_of(dataset),
        "version": version,
        "split": dataset.record and dataset.record.as_json,
    }


def history_in(stored: Mapping[str, Any]) -> History:
    """Read back what `trained_on` gave. The first release stored no version and no split."""
    record = SplitRecord.from_json(stored["split"]) if stored.get("split") else None
    return History(stored.get("version", 1), record)


def history_for_resuming(stored: Mapping[str, Any], changed: Collection[str]) -> History:
    """Add the stored ``description``, as far as the ``changed`` settings leave it in force."""
    history = history_in(stored)
    if "description" not in stored or CLASS_KEYS.intersection(changed):
        return history
    # Each job's own config gives the patch.
    description = replace(Description.from_json(stored["description"]), patch=())
    if PREPROCESSING_KEYS.intersection(changed):
        return replace(history, classes=description)
    return replace(history, classes=description, preprocessing=description)
