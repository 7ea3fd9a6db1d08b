"""Reads training batches of photos, cropping them as they are decoded on the CPU or the GPU."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from distnet.backends.affinity import core_share
from distnet.backends.jpeg import MAX_PHOTOS, MAX_RESIZED_BYTES, JpegDecoder
from distnet.comm.lifetime import core_sharers
from distnet.data.augment import Batch, color_jitter, flip, resized_crop
from distnet.data.description import Description
from distnet.data.device_data import Fill
from distnet.data.loader import Shard
from distnet.data.photo_crops import Photos, RandomCrops
from distnet.data.sampler import Sampler
from distnet.data.samples import BadSample, Samples
from distnet.functions.windows import per_axis
from distnet.graph.node import Array

logger = logging.getLogger("distnet")

Augmentations = Sequence[Callable[[Batch], Batch]]

# A batch is cut into chunks, so that threads read some files while the GPU decodes others.
MIN_DECODER_RUNS = 4
TRIALS = 2
RUNS_TRIED_ON_DEVICE = 8
PHOTOS_TRIED_ON_CPU = 16


def split_off_crop(
    augmentations: Augmentations, description: Description
) -> tuple[RandomCrops | None, Augmentations]:
    """Take ``resized_crop`` out of the augmentations, so that it can crop the full-size files.

    Returns the crop and the remaining augmentations. The crop is None if the files are no different
    in size from the samples, if there are masks (whose images are stretched, so nothing is cut
    off), if the mean is per pixel (it fits only the centre crop), or if an augmentation that cannot
    be reordered comes first.
    """
    is_per_channel = description.mean.ndim == description.std.ndim == 1
    if not description.recipe.get("resized") or description.has_masks or not is_per_channel:
        return None, augmentations
    functions = [getattr(step, "func", step) for step in augmentations]
    if resized_crop not in functions:
        return None, augmentations
    place = functions.index(resized_crop)
    if any(function not in (flip, color_jitter) for function in functions[:place]):
        logger.warning(
            "resized_crop sees only the centre of each photo, at data.size, since data.augment has "
            "more than flip and color_jitter before it. Put it first to crop from the whole photo."
        )
        return None, augmentations
    options = cast(functools.partial[Batch], augmentations[place]).keywords
    size = per_axis("The size of resized_crop", options["size"], 2)
    crops = RandomCrops(size, options["area"], options["ratio"])
    return crops, [*augmentations[:place], *augmentations[place + 1 :]]


class PhotoFeed:
    """Makes the read jobs for this rank's share of each batch of photos, for a `Stream`.

    Args:
        crops: The random crops to take, or None for centre crops.
        decoder: A GPU's JPEG decoder. It is used only if it proves faster than the CPU on these
            photos.
    """

    def __init__(
        self,
        photos: Photos,
        labels: Samples,
        crops: RandomCrops | None,
        decoder: JpegDecoder | None,
        sampler: Sampler,
        shard: Shard,
    ) -> None:
        self._photos, self._labels, self._crops = photos, labels, crops
        self._sampler, self._shard = sampler, shard
        *lengths, channels = photos.shape
        self.shapes = [(*(crops.size if crops else lengths), channels), labels.shape]
        """The shapes of one input and one label."""
        count, fitting = len(shard.places), MAX_RESIZED_BYTES // math.prod(self.shapes[0])
        runs = max(MIN_DECODER_RUNS, math.ceil(count / min(MAX_PHOTOS, max(1, fitting))))
        self._decoder_run = max(1, count // runs)
        self._decoder = decoder if decoder and fitting and self._is_faster(decoder) else None
        self.nbytes = self._decoder.nbytes if self._decoder else 0
        """The device memory that the decoder holds."""

    def fills(self, number: int) -> list[Fill]:
        """The reads that make up batch ``number``."""
        own = slice(self._shard.places.start, self._shard.places.stop)
        rows, crops = self._sampler.indices(number)[own].tolist(), None
        if self._crops:
            crops = self._crops.draw(self._sampler.seed, number, self._shard.batch_size)[own]

        def fill(run: slice, decoder: JpegDecoder | None) -> Fill:
            def read(inputs: Array, labels: Array) -> None:
                own_crops = None if crops is None else crops[run]
                self._photos.read_crops(rows[run], own_crops, inputs, decoder)
                self._labels.read_run(rows[run], labels)

            return Fill(run, read)

        if self._decoder is None:
            return [fill(run, None) for run in self._shard.readers.runs(self._photos, len(rows))]
        # The decoder has to be set up again for another chunk size, so the CPU takes the remainder.
        length, end = self._decoder_run, len(rows) - len(rows) % self._decoder_run
        return [
            fill(slice(first, first + length), self._decoder if first < end else None)
            for first in range(0, len(rows), length)
        ]

    def _is_faster(self, decoder: JpegDecoder) -> bool:
        """Time GPU against CPU decoding. A GPU's speed depends on how much photo sizes vary."""
        random, readers = np.random.default_rng(0), self._shard.readers
        out = np.empty((self._decoder_run, *self.shapes[0]), self._photos.dtype)

        def read(count: int, decoder: JpegDecoder | None) -> Callable[[], None]:
            rows = random.integers(len(self._photos), size=count).tolist()
            crops = self._crops.draw(0, 0, count) if self._crops else None
            return functools.partial(self._photos.read_crops, rows, crops, out[:count], decoder)

        def on_device() -> float:
            reads = [read(len(out), decoder) for _ in range(RUNS_TRIED_ON_DEVICE)]
            return _seconds(functools.partial(readers.run, reads)) / (len(reads) * len(out))

        def on_cores() -> float:
            # Decoding processes would take long to start, so one core stands for all.
            count = min(PHOTOS_TRIED_ON_CPU, len(out))
            cores = min(core_share(core_sharers()), readers.workers)
            return _seconds(read(count, None)) / (count * cores)

        try:
            on_device()  # A warm-up, in which memory is allocated.
            device_seconds = min(on_device() for _ in range(TRIALS))
            return device_seconds < min(on_cores() for _ in range(TRIALS))
        except BadSample:
            # The bad file is reported when its batch is read.
            return False


def _seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
