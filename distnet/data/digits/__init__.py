"""The UCI optical digits, which ship in the package (see NOTICE for credit and licence)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from distnet.data.dataset import Dataset, Split

HOLD_OUT_EVERY = 5
WHITE = 16


def digits() -> Dataset:
    """1,797 handwritten digits of shape (8, 8, 1), with pixels from 0 to 16.

    Every fifth image of each class is held out, so the split involves no random generator.
    """
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), delimiter=",", dtype=np.uint8)
    images = table[:, :-1].reshape(-1, 8, 8, 1)
    labels = table[:, -1].astype(np.int32)
    held_out = np.zeros(len(labels), dtype=bool)
    for digit in range(10):
        held_out[np.flatnonzero(labels == digit)[::HOLD_OUT_EVERY]] = True
    dataset = Dataset.measure(
        "digits",
        train=Split(images[~held_out], labels[~held_out]),
        val=Split(images[held_out], labels[held_out]),
        class_names=tuple(str(digit) for digit in range(10)),
    )
    recipe = {**dataset.description.recipe, "white": WHITE}
    return replace(dataset, description=replace(dataset.description, recipe=recipe))
