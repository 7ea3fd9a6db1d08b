"""Masks that look alike have the same classes, however they are stored."""

import io

import numpy as np
import pytest
from PIL import Image

from distnet.data.files import from_files, from_objects, mask_file
from distnet.data.samples import BadSample

MASK = np.arange(24, dtype=np.uint8).reshape(4, 6) % 3
COLOURS = np.array([[0, 0, 0], [0, 0, 200], [0, 255, 0]], np.uint8)


def with_palette(order, colours=COLOURS, mask=MASK):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
    image.putpalette(colours[order].tobytes())
    return image


@pytest.fixture
def save_masks(save_image):
    random = np.random.default_rng(0)

    def save(folder, masks):
        for row, mask in enumerate(masks):
            save_image(
                f"{folder}/images/{row}.png", random.integers(256, size=MASK.shape, dtype="u1")
            )
            save_image(f"{folder}/masks/{row}.png", mask)
        return folder

    return save


SHUFFLED = [with_palette([0, 1, 2]), with_palette([2, 0, 1]), with_palette([1, 2, 0])]


def test_palettes_that_differ_are_read_by_colour(save_masks, stacked):
    folder = save_masks("d", [*SHUFFLED, COLOURS[MASK]])
    pairs = [(MASK[..., None], mask) for mask in SHUFFLED]
    for data in (
        from_files(path=folder),
        from_objects(pairs, [(MASK[..., None] + 1, SHUFFLED[0])]),
    ):
        assert data.class_names == ("0", "#0000c8", "#00ff00")
        assert (stacked(data.train.labels) == MASK).all()
        assert (stacked(data.val.labels) == MASK).all()


def test_a_shared_palette_numbers_the_classes_of_later_masks_too(save_masks, stacked):
    train = save_masks("train", [with_palette([0, 2, 1])] * 2)
    numbers = np.array([0, 2, 1], np.uint8)[MASK]
    later = save_masks("later", [*SHUFFLED, COLOURS[MASK], numbers])
    data = from_files(path=train, val=later, classes={0: "sky", 1: "grass", 2: "sea"})
    assert (stacked(data.val.labels) == numbers).all()

    content = mask_file(numbers, "train/images/0.png", "a.png", data.description)
    saved = Image.open(io.BytesIO(content))
    np.testing.assert_array_equal(saved, numbers)
    np.testing.assert_array_equal(saved.convert("RGB"), COLOURS[MASK])

    save_masks("later", [with_palette([0, 1, 2], COLOURS[:, ::-1])])
    with pytest.raises(BadSample, match="has the value #c80000"):
        data.val.labels.read(0)


def test_entries_of_one_colour_stay_apart_in_a_shared_palette(save_masks, stacked, all_samples):
    folder = save_masks("d", [with_palette([0, 1, 2], COLOURS * 0)] * 2)
    assert (stacked(all_samples(folder).labels) == MASK).all()


def test_black_and_white_is_the_same_as_a_palette_as_greys_and_as_bits(
    save_masks, stacked, all_samples
):
    mask, greys = MASK % 2, np.array([[0] * 3, [255] * 3], np.uint8)
    folder = save_masks("d", [with_palette([0, 1], greys, mask), mask * 255, mask > 0])
    assert (stacked(all_samples(folder).labels) == mask).all()
