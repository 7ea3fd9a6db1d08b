"""Patches cover a sample, favour its foreground, and read no more than they hold."""

import numpy as np
import pytest

from distnet.data import patches
from distnet.data.patches import Blend, RandomCorners, read_patch, sliding_corners
from distnet.data.samples import ArraySamples


@pytest.mark.parametrize(
    ("lengths", "patch"), [((10,), (4,)), ((9, 16), (8, 8)), ((5, 3, 11), (4, 4, 1))]
)
def test_blended_windows_give_back_the_whole(lengths, patch):
    whole = np.random.default_rng(0).normal(size=(1, *lengths, 2)).astype(np.float32)
    blend, window = Blend(lengths, (*patch, 2)), np.empty((*patch, 2), np.float32)
    for corner in sliding_corners(lengths, patch):
        read_patch(ArraySamples(whole), 0, corner, window, 99)
        blend.add(corner, window)
    np.testing.assert_allclose(blend.result(), whole[0], atol=1e-5)


def test_a_patch_beyond_the_end_is_filled():
    out = np.empty((4, 1), np.uint8)
    read_patch(ArraySamples(np.uint8([[[1], [2]]])), 0, (0,), out, np.float32([7.0]))
    assert out.ravel().tolist() == [1, 2, 7, 7]


@pytest.mark.parametrize("slab_places", [2**24, 1000])
def test_a_tiny_class_gets_as_many_patches_as_a_large_one(slab_places, monkeypatch):
    monkeypatch.setattr(patches, "SLAB_PLACES", slab_places)
    mask = np.zeros((1, 200, 200), np.uint8)
    mask[0, :40, :40], mask[0, 150, 170] = 1, 2
    corners = RandomCorners(ArraySamples(mask), (8, 8), foreground=0.8)
    random = np.random.default_rng(0)
    drawn = [corners.draw(0, (200, 200), random) for _ in range(1000)]
    found = np.bincount([mask[0, y : y + 8, x : x + 8].max() for y, x in drawn])
    np.testing.assert_allclose(found, [200, 400, 400], atol=50)
    assert np.min(drawn) >= 0 and np.max(drawn) <= 192


def test_no_patch_is_centred_on_unlabelled_places():
    mask = np.full((1, 40), 2, np.uint8)
    mask[0, 30] = 1
    corners = RandomCorners(ArraySamples(mask), (4,), foreground=1, unlabelled=2)
    assert {corners.draw(0, (40,), np.random.default_rng(seed)) for seed in range(9)} == {(28,)}
