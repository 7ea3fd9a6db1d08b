"""Names in a list that leave out their images' extensions."""

import numpy as np
import pytest

from distnet.data.files import from_files
from distnet.data.files.images.extensions import are_pictures, with_extensions
from distnet.errors import Refused


@pytest.fixture(autouse=True)
def images(save_image):
    for name in ("0.png", "1.JPG", "007.png", "more/v1.2.tif"):
        save_image(f"d/{name}", np.zeros((2, 2), np.uint8))


def test_each_name_gets_the_extension_that_its_file_has():
    found = with_extensions("d", ["1", "007", "more\\v1.2", "0.png", "7", ""])
    assert found == ["d/1.JPG", "d/007.png", "d/more/v1.2.tif", "d/0.png", "d/7", ""]


def test_a_name_that_two_images_have_is_refused(save_image):
    save_image("d/0.bmp", np.zeros((2, 2), np.uint8))
    with pytest.raises(Refused, match=r"0 could be d/0\.bmp or d/0\.png"):
        with_extensions("d", ["0"])


def test_labels_are_not_taken_for_the_names_of_numbered_images():
    assert are_pictures("d", ["0", "1", "007"])
    assert not are_pictures("d", ["0", "1"] * 3)
    assert not are_pictures("nowhere", ["0", "1", "a/b\0"])


def test_a_table_of_inputs_among_its_images_is_a_list_only_if_it_is_told_so(save_image, here):
    for row in range(12):
        save_image(f"e/s{row}.png", np.full((2, 2), row, np.uint8))
    lines = [f"s{row},{row * row / 7},{row % 2}\n" for row in range(12)]
    (here / "e/t.csv").write_text("".join(["id,area,label\n", *lines]))
    assert from_files(path="e/t.csv").shape == (1,)
    assert from_files(path="e/t.csv", folder=".").shape == (2, 2, 1)
