"""The training and validation parts that files name themselves."""

from collections.abc import Collection, Sequence

import numpy as np

from distnet.data.files.names import words_of
from distnet.graph.node import Array

PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
TRAIN, VAL, TEST = range(3)
"""What `Source.held_out` has for a sample of each part."""


def part_of(path: str) -> str | None:
    """The part that the last name in a path speaks of."""
    words = words_of(path.rpartition("/")[2])
    return next((PARTS[word] for word in reversed(words) if word in PARTS), None)


def choose_parts(parts: Collection[str | None]) -> dict[str | None, int]:
    """The parts to read, each as TRAIN, VAL or TEST. A test part is skipped if there is a val."""
    if "train" not in parts:
        return dict.fromkeys(parts, TRAIN)
    return {"train": TRAIN, "val": VAL} if "val" in parts else {"train": TRAIN, "test": TEST}


def held_out_samples(flags: Sequence[int], counts: Sequence[int] | int = 1) -> Array | None:
    """Each flag for as many samples as its count, or None if no sample is held out."""
    held_out = np.repeat(flags, counts)
    return held_out if held_out.any() else None
