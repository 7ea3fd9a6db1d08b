"""Image files as samples of one size and one number of channels, and their masks."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from distnet.data.files.images.decoders import Decoders
from distnet.data.files.images.depth import is_deep
from distnet.data.files.images.fitting import Fitting
from distnet.data.files.images.headers import (
    is_grey,
    open_single_image,
    own_lengths,
    upright,
    upright_lengths,
)
from distnet.data.files.images.palettes import MaskColours, learn_palette
from distnet.data.files.locations import reading
from distnet.data.files.source import Keys, Recipe, spread, version_of
from distnet.data.samples import BadSample, Samples, Window, common_shape, run_length_for
from distnet.errors import Refused
from distnet.graph.node import Array, Shape
from distnet.urls import is_url

DEFAULT_SIDE = 256
SURVEYED_IMAGES = 256

_DECODERS = Decoders()


def learn_images(paths: Sequence[str], rows: Array, keys: Keys) -> Recipe:
    """The size and channels that the keys or else a survey of the headers give, and the depth."""
    if isinstance(keys.channels, str):
        raise Refused(f"For images, data.channels is 1 or 3, not {keys.channels}.")
    sizes, are_grey, deep = set(), True, False
    for row in spread(rows, SURVEYED_IMAGES):
        with reading(paths[row], "an image"):
            image = open_single_image(paths[row], keys.version)
            deep = deep or (keys.version > 1 and is_deep(image))
            sizes.add(upright_lengths(image))
            are_grey = are_grey and is_grey(image)
    if keys.size == "own":
        size: Shape = (0, 0)
    elif isinstance(keys.size, int):
        size = (keys.size, keys.size)
    elif keys.size:
        size = tuple(map(int, keys.size))
    else:
        size = sizes.pop()
        if sizes or max(size) > DEFAULT_SIDE:
            size = (DEFAULT_SIDE, DEFAULT_SIDE)
    channels = keys.channels or (1 if are_grey else 3)
    recipe = {"shape": [*size, channels], "own_size": not all(size), "white": 255}
    return {**recipe, "deep": True} if deep else recipe


def learn_image_masks(paths: Sequence[str], rows: Array, keys: Keys) -> Recipe:
    """What a recipe records of mask files: the palette that a survey of them shares, if any."""

    def surveyed() -> Iterator[Image.Image]:
        for row in spread(rows, SURVEYED_IMAGES):
            with reading(paths[row], "an image"):
                mask = open_single_image(paths[row], keys.version)
                mask.load()
            yield mask

    return {"target": "mask", **(learn_palette(surveyed()) if keys.version > 1 else {})}


class Images(Samples):
    """Image files, fitted to a recipe."""

    def __init__(self, paths: Sequence[str], recipe: Recipe) -> None:
        self._paths, self._wanted = paths, tuple(recipe["shape"])
        self._fitting = Fitting(recipe.get("target") == "mask", version_of(recipe))
        self._white = recipe.get("white", 255)
        if len(self._wanted) != 3 or self._wanted[2] not in (1, 3) or self._white is None:
            raise Refused(
                f"{paths[0]} is an image, but the model was not trained on pictures: "
                f"its inputs are numbers of shape {self._wanted}."
            )
        if recipe.get("own_size"):
            self._wanted = (0, 0, self._wanted[2])
        self.shape = self._wanted
        # A model that learned from arrays of fractions takes any depth as well.
        deep = recipe.get("deep") or (self._white != 255 and version_of(recipe) > 1)
        self._decoded = np.dtype(np.float32 if deep else np.uint8)
        self.dtype = self._decoded if self._white == 255 else np.dtype(np.float32)
        self._shapes: list[Shape] = []
        if not all(self._wanted):
            height, width, channels = self._wanted
            lengths = map(own_lengths, paths)
            self._shapes = [(height or own[0], width or own[1], channels) for own in lengths]
            self.shape = common_shape(self._shapes)
        # A thread that waits for a server would only hold up the rest of its run.
        if all(self.shape) and not any(map(is_url, paths[:1])):
            self.run_length = run_length_for(self.shape, self.dtype)

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, row: int, window: Window = ()) -> Array:
        [pixels] = run = np.empty((1, *self.shape_of(row)), self._decoded)
        self._decode([self._paths[row]], run)
        if self._white == 255:
            return pixels[window]
        return pixels[window] * np.float32(self._white / 255)

    def read_run(self, rows: Sequence[int], out: Array) -> None:
        if self._white != 255 or out.dtype != self.dtype:
            super().read_run(rows, out)
            return
        for first in range(0, len(rows), self.run_length):
            run = slice(first, first + self.run_length)
            self._decode([self._paths[row] for row in rows[run]], out[run])

    def _decode(self, paths: Sequence[str], out: Array) -> None:
        if any(map(is_url, paths)) or not _DECODERS.decode(paths, self._fitting, out):
            self._fitting.decode(paths, out)

    def place(self, row: int) -> str:
        return self._paths[row]

    def shape_of(self, row: int) -> Shape:
        return self._shapes[row] if self._shapes else self.shape


class ImageMasks(Samples):
    """Mask files, brought to the size of their images."""

    def __init__(self, paths: Sequence[str], images: Images, recipe: Recipe) -> None:
        self._paths, self._images, self._colours = paths, images, MaskColours.of(recipe)
        self.shape, self.dtype = images.shape[:-1], np.dtype(np.int32)

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, row: int, window: Window = ()) -> Array:
        path, image_path = self._paths[row], self._images.place(row)
        with reading(path, "an image"):
            mask = open_single_image(path, self._colours.version)
            if mask.format == "JPEG":
                raise BadSample(f"{path} is a JPEG, which blurs a mask's values. Save it as PNG.")
            if (found := upright_lengths(mask)) != (wanted := own_lengths(image_path)):
                raise BadSample(
                    f"{path} has {found[1]} × {found[0]} pixels, "
                    f"but its image {image_path} has {wanted[1]} × {wanted[0]}."
                )
            height, width = self.shape_of(row)
            mask = upright(mask).resize((width, height), Image.Resampling.NEAREST)
            return self._colours.values(mask, path)[window]

    def place(self, row: int) -> str:
        return self._paths[row]

    def shape_of(self, row: int) -> Shape:
        return self._images.shape_of(row)[:-1]
