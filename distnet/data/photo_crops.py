"""Random resized crops that are cut from full-size photos while they are decoded."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distnet.backends.jpeg import JpegDecoder
from distnet.data.samples import Samples
from distnet.graph.node import Array, Shape

CROP = np.dtype([("area", float), ("ratio", float), ("across", float), ("down", float)])
"""A crop box that is independent of the photo's size.

``area`` is its fraction of the photo, and ``ratio`` its width over its height. ``across`` and
``down`` run from 0, at the left or top edge, to 1, at the opposite edge.
"""

# Keeps this random stream apart from the sampler's and the patches', which have the same seed.
RANDOM_STREAM = 2


class Photos(Samples):
    """Image files as samples. `read` gives the centre crop, resized to one size."""

    @property
    @abstractmethod
    def has_jpegs(self) -> bool:
        """Whether a `JpegDecoder` can probably decode most of the files."""

    @abstractmethod
    def read_crops(
        self, rows: Sequence[int], crops: Array | None, out: Array, decoder: JpegDecoder | None
    ) -> None:
        """Decode each photo, apply its EXIF orientation, and resize a crop into a row of ``out``.

        Args:
            crops: A `CROP` for each row, or None for the centres.
            decoder: Decodes the files that it can. The CPU decodes the others.
        """


class RandomCrops(NamedTuple):
    """Draws the boxes of ``resized_crop`` on the host. The fields are that function's options."""

    size: Shape
    area: tuple[float, float]
    ratio: tuple[float, float]

    def draw(self, seed: int, batch: int, batch_size: int) -> Array:
        """Draw a `CROP` for each sample of the global batch with the number ``batch``."""
        random = np.random.default_rng([seed, batch, 0, RANDOM_STREAM])
        crops = central_crops(batch_size, self.size)
        crops["area"] = random.uniform(*self.area, batch_size)
        least, most = map(math.log, self.ratio)
        crops["ratio"] *= np.exp(random.uniform(least, most, batch_size))
        crops["across"], crops["down"] = random.random((2, batch_size))
        return crops


def central_crops(count: int, size: Shape) -> Array:
    """``count`` copies of the largest centred `CROP` with the aspect ratio of ``size``."""
    return np.full(count, np.array((1, size[1] / size[0], 0.5, 0.5), CROP))


def boxes_of(crops: Array, widths: Array | float, heights: Array | float) -> Array:
    """Convert `CROP` values to pixel boxes of shape ``(..., 4)``: left, top, right and bottom.

    A box that would stick out of its photo shrinks until it fits.
    """
    wanted = np.sqrt(crops["area"] * widths * heights * crops["ratio"])
    width = np.minimum(wanted, np.minimum(widths, heights * crops["ratio"]))
    height = np.minimum(width / crops["ratio"], heights)
    left, top = crops["across"] * (widths - width), crops["down"] * (heights - height)
    right, bottom = np.minimum(left + width, widths), np.minimum(top + height, heights)
    return np.stack([left, top, right, bottom], axis=-1)
