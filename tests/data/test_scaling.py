"""Scaled pictures have Pillow's bytes, so a program that deploys a model can make the same."""

import io
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from distnet.data.files.images import scaling
from distnet.data.files.images.fitting import Fitting, fit_image
from distnet.data.files.images.headers import ImageFile
from distnet.data.photo_crops import CROP

SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    )


@given(SIZES, SIZES, st.booleans())
@example((500, 375), (256, 256), False)
@example((333, 500), (224, 256), False)
@example((3000, 40), (2, 1), True)
def test_any_size_gives_the_same_bytes_with_and_without_a_compiler(size, wanted, whole):
    image, shape = noise(*size), (wanted[1], wanted[0], 3)
    with mock.patch.object(Image.Image, "resize", side_effect=AssertionError):
        found = fit_image(image, shape, whole=whole)
    with (
        mock.patch.dict(os.environ, CC="no-such-compiler"),
        mock.patch.object(scaling, "optional_library", scaling.optional_library.__wrapped__),
    ):
        np.testing.assert_array_equal(fit_image(image, shape, whole=whole), found, strict=True)

    in_one_call = (Image.Image.resize if whole else ImageOps.fit)(image, wanted, scaling.BILINEAR)
    assert np.abs(found.astype(int) - in_one_call).max() <= 1


def waves(orientation):
    """A smooth JPEG whose sides are 1 more than multiples of 8."""
    rows, columns = np.indices((257, 321))
    pixels = 128 + 120 * np.sin(np.stack([rows, columns, rows + columns], axis=-1) / 25)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels.astype("u1")).save(file, "JPEG", quality=100, subsampling=0, exif=exif)
    return file


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "region", [{}, {"whole": True}, {"crop": np.array((0.6, 1, 0.9, 0.1), CROP)}], ids=str
)
def test_a_jpeg_that_is_decoded_at_a_reduced_size_stays_in_place(orientation, region):
    file = waves(orientation)
    wanted = fit_image(Image.open(file).copy(), (24, 24, 3), **region)
    found = fit_image(Image.open(file), (24, 24, 3), **region)
    assert 0 < np.abs(found.astype(int) - wanted).mean() < 1.5


def test_a_run_of_the_first_release_reads_a_reduced_jpeg_as_it_did(tmp_path):
    path, found = tmp_path / "waves.jpg", np.empty((24, 24, 3), np.uint8)
    path.write_bytes(waves(1).getvalue())
    Fitting(whole=True, version=1).decode(ImageFile(str(path)), path.name, None, found)
    reduced = Image.open(path)
    reduced.draft(None, (30, 24))
    np.testing.assert_array_equal(found, scaling.scaled(reduced, (0, 0, 41, 33), 24, 24))
