"""Decoding an image into an array of a given size and number of channels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from distnet.data.files.images.depth import deep_pixels, grey_levels, is_deep
from distnet.data.files.images.headers import open_single_image, upright, upright_lengths
from distnet.data.files.images.scaling import Box, scaled
from distnet.data.files.locations import reading
from distnet.graph.node import Array, Shape


class Fitting(NamedTuple):
    """How a recipe has image files decoded."""

    whole: bool
    """Whether an image is stretched. If not, its centre is taken."""
    version: int

    def decode(self, paths: Sequence[str], out: Array) -> None:
        """Put each file in a row of ``out``, which keeps all of its depth unless it has bytes."""
        for path, pixels in zip(paths, out, strict=True):
            with reading(path, "an image"):
                image = open_single_image(path, self.version)
                deep = out.dtype != np.uint8
                pixels[...] = fit_image(image, pixels.shape, whole=self.whole, deep=deep)


def fit_image(
    image: Image.Image, shape: Shape, *, whole: bool = False, deep: bool = False
) -> Array:
    """Decode an image into values from 0 to 255.

    Args:
        image: An image that has not been loaded yet, or else has lost its 16-bit colours.
        shape: The height, width and channels. A length of 0 stands for the image's own.
        whole: Stretch all of the image to ``shape``, in place of cropping it to its centre.
        deep: Give an image of more than 8 bits as float32, in place of rounding it to bytes.
    """
    lengths = upright_lengths(image)
    height, width = (wanted or own for wanted, own in zip(shape[:2], lengths, strict=True))
    if deep and is_deep(image):
        planes = np.moveaxis(deep_pixels(image, shape[2]), -1, 0)
        fitted = [_resized(Image.fromarray(plane), width, height, whole) for plane in planes]
        return np.stack(fitted, axis=-1)
    scale = max(height / lengths[0], width / lengths[1])
    if scale <= 0.5:
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    image = _plain(upright(image), "L" if shape[2] == 1 else "RGB")
    return _resized(image, width, height, whole).reshape(height, width, shape[2])


def _resized(image: Image.Image, width: int, height: int, whole: bool) -> Array:
    if image.size == (width, height):
        return np.asarray(image)
    box = (0, 0, *image.size) if whole else _centre(image, width / height)
    return scaled(image, box, width, height)


def _centre(image: Image.Image, ratio: float) -> Box:
    """The largest box in the middle of an image whose width is ``ratio`` times its height."""
    width, height = min(image.width, ratio * image.height), min(image.height, image.width / ratio)
    left, top = (image.width - width) / 2, (image.height - height) / 2
    return left, top, left + width, top + height


def _plain(image: Image.Image, mode: str) -> Image.Image:
    """The image with 8 bits to a channel, and with white behind what is transparent."""
    if image.mode.startswith(("I", "F")):
        levels = np.rint(grey_levels(image))
        if levels.min() < 0 or levels.max() > 255:
            raise ValueError("its values are not all from 0 to 65535. Store it as an array")
        image = Image.fromarray(levels.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
