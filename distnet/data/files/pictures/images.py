"""Decoding image files into samples of one size and one number of channels."""

import io
import math
from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from distnet.data.files.locations import open_file, read_bytes, reading
from distnet.data.files.masks import COLOUR, whole_numbers
from distnet.data.files.pictures.decoders import Decoders
from distnet.data.files.pictures.scaling import Box, scaled
from distnet.data.files.source import Keys, Recipe, spread
from distnet.data.samples import BadSample, Samples, Window, common_shape, run_length_for
from distnet.errors import Refused
from distnet.graph.node import Array, Shape
from distnet.urls import is_url

DEFAULT_SIDE = 256
MOST_PIXELS = 80_000_000
SURVEYED_IMAGES = 256
GREY_MODES = ("1", "L", "LA", "I", "F")
# The EXIF orientations that exchange width and height.
SIDEWAYS = (5, 6, 7, 8)

_DECODERS = Decoders()


def open_image(path: str, file: IO[bytes] | None = None) -> Image.Image:
    """An image of which only the header has been decoded."""
    # One read lets go of the interpreter once, where a decoder that reads a file does so often.
    try:
        image = Image.open(file or io.BytesIO(read_bytes(path)))
    except UnidentifiedImageError:
        raise BadSample(f"{path} is not an image, or is damaged. Replace or remove it.") from None
    if image.width * image.height > MOST_PIXELS:
        raise BadSample(
            f"{path} has {image.width:,} × {image.height:,} pixels, "
            f"and the limit is {MOST_PIXELS:,}. Cut it into tiles."
        )
    return image


def upright_lengths(image: Image.Image) -> tuple[int, int]:
    """The height and width as a viewer shows them."""
    # Pillow reports a TIFF's size upright already.
    if image.format != "TIFF" and _orientation(image) in SIDEWAYS:
        return image.width, image.height
    return image.height, image.width


def own_lengths(path: str) -> tuple[int, int]:
    with reading(path, "an image"), open_file(path) as file:
        return upright_lengths(open_image(path, file))


def learn_images(paths: Sequence[str], rows: Array, keys: Keys) -> Recipe:
    """The size and channels that the keys ask for, or else those of a survey of the headers."""
    if isinstance(keys.channels, str):
        raise Refused(f"For images, data.channels is 1 or 3, not {keys.channels}.")
    sizes, are_grey = set(), True
    for row in spread(rows, SURVEYED_IMAGES):
        with reading(paths[row], "an image"):
            image = open_image(paths[row])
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
    return {"shape": [*size, channels], "own_size": not all(size), "white": 255}


def fit_image(image: Image.Image, shape: Shape, *, whole: bool = False) -> Array:
    """The bytes of ``image`` in ``shape``: its centre, or the ``whole`` of it stretched."""
    lengths = upright_lengths(image)
    height, width = (wanted or own for wanted, own in zip(shape[:2], lengths, strict=True))
    scale = max(height / lengths[0], width / lengths[1])
    if scale <= 0.5:
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    image = _plain(_upright(image), "L" if shape[2] == 1 else "RGB")
    if image.size == (width, height):
        return np.asarray(image).reshape(height, width, shape[2])
    box = (0, 0, *image.size) if whole else _centre(image, width / height)
    return scaled(image, box, width, height).reshape(height, width, shape[2])


def _centre(image: Image.Image, ratio: float) -> Box:
    """The largest box in the middle of an image whose width is ``ratio`` times its height."""
    width, height = min(image.width, ratio * image.height), min(image.height, image.width / ratio)
    left, top = (image.width - width) / 2, (image.height - height) / 2
    return left, top, left + width, top + height


def mask_values(image: Image.Image, place: str) -> Array:
    """The numbers, palette entries or colours of a mask."""
    if image.mode in ("P", "PA", "LA"):
        return np.asarray(image.getchannel(0))
    if len(image.getbands()) == 1:
        return whole_numbers(np.asarray(image.convert("L") if image.mode == "1" else image), place)
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR + (red << 16) + (green << 8) + blue)


class Images(Samples):
    """Image files, fitted to a recipe."""

    def __init__(self, paths: Sequence[str], recipe: Recipe) -> None:
        self._paths, self._wanted = paths, tuple(recipe["shape"])
        self._is_whole = recipe.get("target") == "mask"
        self._white = recipe.get("white", 255)
        if len(self._wanted) != 3 or self._wanted[2] not in (1, 3) or self._white is None:
            raise Refused(
                f"{paths[0]} is an image, but the model was not trained on pictures: "
                f"its inputs are numbers of shape {self._wanted}."
            )
        if recipe.get("own_size"):
            self._wanted = (0, 0, self._wanted[2])
        self.shape = self._wanted
        self.dtype = np.dtype(np.uint8 if self._white == 255 else np.float32)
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
        [pixels] = run = np.empty((1, *self.shape_of(row)), np.uint8)
        self._decode([self._paths[row]], run)
        if self._white == 255:
            return pixels[window]
        return pixels[window] * np.float32(self._white / 255)

    def read_run(self, rows: Sequence[int], out: Array) -> None:
        if self._white != 255 or out.dtype != np.uint8:
            super().read_run(rows, out)
            return
        for first in range(0, len(rows), self.run_length):
            run = slice(first, first + self.run_length)
            self._decode([self._paths[row] for row in rows[run]], out[run])

    def _decode(self, paths: Sequence[str], out: Array) -> None:
        if not any(map(is_url, paths)) and _DECODERS.decode(paths, self._is_whole, out):
            return
        for path, pixels in zip(paths, out, strict=True):
            with reading(path, "an image"):
                pixels[...] = fit_image(open_image(path), pixels.shape, whole=self._is_whole)

    def place(self, row: int) -> str:
        return self._paths[row]

    def shape_of(self, row: int) -> Shape:
        return self._shapes[row] if self._shapes else self.shape


class ImageMasks(Samples):
    """Mask files, brought to the size of their images."""

    def __init__(self, paths: Sequence[str], images: Images) -> None:
        self._paths, self._images = paths, images
        self.shape, self.dtype = images.shape[:-1], np.dtype(np.int32)

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, row: int, window: Window = ()) -> Array:
        path, image_path = self._paths[row], self._images.place(row)
        with reading(path, "an image"):
            mask = open_image(path)
            if mask.format == "JPEG":
                raise BadSample(f"{path} is a JPEG, which blurs a mask's values. Save it as PNG.")
            if (found := upright_lengths(mask)) != (wanted := own_lengths(image_path)):
                raise BadSample(
                    f"{path} has {found[1]} × {found[0]} pixels, "
                    f"but its image {image_path} has {wanted[1]} × {wanted[0]}."
                )
            height, width = self.shape_of(row)
            mask = _upright(mask).resize((width, height), Image.Resampling.NEAREST)
            return mask_values(mask, path)[window]

    def place(self, row: int) -> str:
        return self._paths[row]

    def shape_of(self, row: int) -> Shape:
        return self._images.shape_of(row)[:-1]


def _orientation(image: Image.Image) -> int:
    # Asked for EXIF data that its header lacks, Pillow decodes a PNG to look at its end.
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _upright(image: Image.Image) -> Image.Image:
    if _orientation(image) == 1:
        return image
    return ImageOps.exif_transpose(image)


def is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        return bool((np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1) == 0).all())
    return image.mode.partition(";")[0] in GREY_MODES


def _plain(image: Image.Image, mode: str) -> Image.Image:
    """The image with 8 bits to a channel, and with white behind what is transparent."""
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values are not all from 0 to {white}. Store it as an array")
        image = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
