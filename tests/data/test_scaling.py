"""Scaled pictures have Pillow's bytes, so a program that deploys a model can make the same."""

import os
from unittest import mock

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from distnet.data.files.images import scaling
from distnet.data.files.images.fitting import fit_image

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
