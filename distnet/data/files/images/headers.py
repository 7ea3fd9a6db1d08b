"""Opening an image file, and what its header says."""

import io
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from distnet.data.files.locations import open_file, read_bytes, read_span, reading, size_of
from distnet.data.samples import BadSample

MAX_PIXELS = 80_000_000
GREY_MODES = ("1", "L", "LA", "I", "F")
# The EXIF orientations that exchange width and height.
SIDEWAYS = (5, 6, 7, 8)
# The bit of a TIFF page's NewSubfileType that marks a smaller copy of another page.
REDUCED_COPY = 1


class ImageFile(NamedTuple):
    """Where an image's bytes are: in a file of its own, or inside a packed one."""

    path: str
    span: tuple[int, int] | None = None
    """The byte offset and the size within a packed file."""

    def size(self) -> int:
        return self.span[1] if self.span else size_of(self.path)

    def read(self) -> bytes:
        return read_span(self.path, *self.span) if self.span else read_bytes(self.path)


def open_image(path: str, file: IO[bytes] | None = None) -> Image.Image:
    """Open an image lazily, decoding only its header. ``file`` replaces reading ``path``."""
    # One read releases the GIL once, whereas a decoder that reads from a file does so often.
    try:
        image = Image.open(file or io.BytesIO(read_bytes(path)))
    except UnidentifiedImageError:
        raise BadSample(f"{path} is not an image, or is damaged. Replace or remove it.") from None
    if image.width * image.height > MAX_PIXELS:
        raise BadSample(
            f"{path} has {image.width:,} × {image.height:,} pixels, "
            f"and the limit is {MAX_PIXELS:,}. Cut it into tiles."
        )
    return image


def open_single_image(path: str, version: int, file: IO[bytes] | None = None) -> Image.Image:
    """Open an image, and refuse a TIFF stack. The rules of version 1 take its first page."""
    image = open_image(path, file)
    if image.format != "TIFF" or version == 1 or not getattr(image, "is_animated", False):
        return image
    kinds = [
        page.getexif().get(ExifTags.Base.NewSubfileType, 0)
        for page in ImageSequence.Iterator(image)
    ]
    if (pages := sum(not kind & REDUCED_COPY for kind in kinds)) > 1:
        raise BadSample(
            f"{path} has {pages:,} pages, and an image has one. Save a volume as NIfTI, pages "
            "that are channels as a NumPy array, or each page as a file of its own."
        )
    image.seek(next((page for page, kind in enumerate(kinds) if not kind & REDUCED_COPY), 0))
    return image


def upright(image: Image.Image) -> Image.Image:
    """Apply an image's EXIF orientation."""
    return image if _orientation(image) == 1 else ImageOps.exif_transpose(image)


def upright_lengths(image: Image.Image) -> tuple[int, int]:
    """An image's height and width after its EXIF orientation is applied."""
    # Pillow reports a TIFF's size upright already.
    if image.format != "TIFF" and _orientation(image) in SIDEWAYS:
        return image.width, image.height
    return image.height, image.width


def mirrored_axes(image: Image.Image) -> tuple[bool, bool]:
    """Whether `upright` brings the last stored row or column to the left, and one to the top."""
    orientation = _orientation(image)
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def own_lengths(path: str, packed: ImageFile | None = None) -> tuple[int, int]:
    """Read the `upright_lengths` from the header of a file, or of its ``packed`` copy."""
    with (
        reading(path, "an image"),
        io.BytesIO(packed.read()) if packed else open_file(path) as file,
    ):
        return upright_lengths(open_image(path, file))


def is_grey(image: Image.Image) -> bool:
    """Whether an image has a greyscale mode, or a palette of only greys."""
    if image.mode in ("P", "PA"):
        return bool((np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1) == 0).all())
    return image.mode.partition(";")[0] in GREY_MODES


def _orientation(image: Image.Image) -> int:
    # Asked for EXIF data that its header lacks, Pillow decodes a PNG to look at its end.
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
