"""Decoding an image into an array of a given size and number of channels."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from distnet.data.files.images.depth import deep_pixels, grey_levels, is_deep
from distnet.data.files.images.headers import (
    ImageFile,
    mirrored_axes,
    open_single_image,
    upright,
    upright_lengths,
)
from distnet.data.files.images.scaling import Box, scaled
from distnet.data.files.locations import reading
from distnet.data.photo_crops import boxes_of
from distnet.graph.node import Array, Shape


class Fitting(NamedTuple):
    """The settings for decoding image files into samples of a given size."""

    whole: bool
    """Whether the whole image is stretched to the size, instead of being centre-cropped."""
    version: int

    def decode(self, file: ImageFile, name: str, crop: Array | None, out: Array) -> None:
        """Decode and resize a file into ``out``. Deep images keep their bits unless it is uint8.

        Args:
            name: What an error calls the file.
            crop: The `CROP` to take in place of the centre.
        """
        with reading(name, "an image"):
            image = open_single_image(name, self.version, io.BytesIO(file.read()))
            deep = out.dtype != np.uint8
            out[...] = fit_image(
                image, out.shape, whole=self.whole, deep=deep, crop=crop, aligned=self.version > 1
            )


def fit_image(
    image: Image.Image,
    shape: Shape,
    *,
    whole: bool = False,
    deep: bool = False,
    crop: Array | None = None,
    aligned: bool = True,
) -> Array:
    """Decode, crop and resize an image to an array ``(H, W, C)`` of values from 0 to 255.

    Args:
        image: An image that has not been loaded yet, or else has lost its 16-bit colours.
        shape: The height, width and channels. A length of 0 stands for the image's own.
        whole: Stretch all of the image to ``shape``, in place of cropping it to its centre.
        deep: Give an image of more than 8 bits as float32, in place of rounding it to bytes.
        crop: The `CROP` of the upright image to take in place of its centre.
        aligned: Allow for the partial pixels at the edge of a JPEG that is decoded at a reduced
            size. Version 1 of the reading rules counts them as whole ones.
    """
    lengths = upright_lengths(image)
    height, width = (wanted or own for wanted, own in zip(shape[:2], lengths, strict=True))

    def resized(image: Image.Image, extent: Box | None = None) -> Array:
        if crop is None and image.size == (width, height):
            return np.asarray(image)
        left, top, right, bottom = box = extent or (0, 0, *image.size)
        if crop is not None:
            box = _moved(tuple(boxes_of(crop, right - left, bottom - top).tolist()), left, top)
        elif not whole:
            box = _moved(_centre(right - left, bottom - top, width / height), left, top)
        return scaled(image, box, width, height)

    if deep and is_deep(image):
        planes = np.moveaxis(deep_pixels(image, shape[2]), -1, 0)
        return np.stack([resized(Image.fromarray(plane)) for plane in planes], axis=-1)
    if crop is not None:
        left, top, right, bottom = boxes_of(crop, lengths[1], lengths[0])
        scale = max(height / (bottom - top), width / (right - left))
    else:
        scale = max(height / lengths[0], width / lengths[1])
    extent = _reduce(image, scale) if scale <= 0.5 else None
    image = _plain(upright(image), "L" if shape[2] == 1 else "RGB")
    return resized(image, extent if aligned else None).reshape(height, width, shape[2])


def _reduce(image: Image.Image, scale: float) -> Box | None:
    """Let a JPEG decode at a half, a quarter or an eighth of its size, but no less than ``scale``.

    Sizes are rounded up, so this returns the box that the photo fills in the upright result.
    Other images stay as they are, and give None.
    """
    (height, width), stored_width = upright_lengths(image), image.width
    drafted = image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    if drafted is None:
        return None
    _, (_, _, reduced_width, _) = drafted
    across, down = (length * reduced_width / stored_width for length in (width, height))
    left, top = (
        math.ceil(length) - length if is_mirrored else 0
        for length, is_mirrored in zip((across, down), mirrored_axes(image), strict=True)
    )
    return _moved((0, 0, across, down), left, top)


def _centre(across: float, down: float, ratio: float) -> Box:
    """The largest box in the middle of an area whose width is ``ratio`` times its height."""
    width, height = min(across, ratio * down), min(down, across / ratio)
    return _moved((0, 0, width, height), (across - width) / 2, (down - height) / 2)


def _moved(box: Box, across: float, down: float) -> Box:
    left, top, right, bottom = box
    return left + across, top + down, right + across, bottom + down


def _plain(image: Image.Image, mode: str) -> Image.Image:
    """Convert an image to 8-bit ``mode``, compositing any transparency over white."""
    if image.mode.startswith(("I", "F")):
        levels = np.rint(grey_levels(image))
        if levels.min() < 0 or levels.max() > 255:
            raise ValueError("its values are not all from 0 to 65535. Store it as an array")
        image = Image.fromarray(levels.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
