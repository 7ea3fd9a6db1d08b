"""Folders in the layout of Pascal VOC."""

import numpy as np
import pytest
from PIL import Image

from distnet.data.files import from_files, read_inputs
from distnet.errors import Refused

MASK = np.array([[0, 1, 255, 2]] * 4, np.uint8)
CODED = [[0, 1, 3, 2]] * 4
PALETTE = np.zeros((256, 3), np.uint8)
PALETTE[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)


def in_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(PALETTE.tobytes())
    return image


def stems(split):
    return "".join(split.inputs.place(row)[-5] for row in range(len(split)))


@pytest.fixture
def save_voc(save_image):
    def save(mask, masks="SegmentationClass", images="JPEGImages", root="d"):
        for stem in "abcdef":
            save_image(f"{root}/{images}/{stem}.jpg", MASK)
            save_image(f"{root}/{masks}/{stem}.png", mask)
            save_image(f"{root}/SegmentationObject/{stem}.png", MASK)

    return save


def test_vocs_lists_are_the_parts_and_images_without_masks_are_left(save_voc, save_image, here):
    save_voc(in_palette(MASK), root="d/VOC2012")
    save_image("d/VOC2012/JPEGImages/z.jpg", MASK)
    (lists := here / "d/VOC2012/ImageSets/Segmentation").mkdir(parents=True)
    (lists / "train.txt").write_text("a\nc\nd\n")
    (lists / "val.txt").write_bytes("\ufeffb\r\nf \r\n\r\n".encode())
    (lists / "test.txt").write_text("z\n")
    for path in ("d", "d/VOC2012"):
        data = from_files(path=path)
        assert (stems(data.train), stems(data.val)) == ("acd", "bf")
    assert len(read_inputs(["d"], data.description)) == 7
    (lists / "val.txt").write_text("z")
    with pytest.raises(Refused, match=r"val\.txt names z, which needs .* SegmentationClass"):
        from_files(path="d")


@pytest.mark.parametrize(
    ("mask", "folders"),
    [
        (in_palette(MASK), ()),
        (in_palette(MASK), ("masks", "images")),
        (MASK, ("SegmentationClassPNG",)),
    ],
)
def test_void_is_no_class(mask, folders, save_voc):
    save_voc(mask, *folders)
    data = from_files(path="d")
    assert (data.class_names, data.description.has_unlabelled) == (("0", "1", "2"), True)
    assert data.val.labels.read(0).tolist() == CODED
    assert from_files(data.description, path="d", val=1.0).val.labels.read(0).tolist() == CODED
    assert from_files(path="d", classes={0: "a", 1: "b", 2: "c", 255: "edge"}).classes == 4


def test_void_is_known_by_its_colour(save_voc):
    save_voc(PALETTE[MASK])
    assert from_files(path="d").class_names == ("0", "#008000", "#800000")


@pytest.mark.parametrize(("mask", "folders"), [((MASK > 0) * 255, ()), (MASK, ("masks", "images"))])
def test_white_is_a_class_elsewhere(mask, folders, save_voc):
    save_voc(mask.astype(np.uint8), *folders)
    data = from_files(path="d")
    assert (data.class_names[-1], data.description.has_unlabelled) == ("255", False)


def test_labelme_names_the_classes(save_voc, here):
    save_voc(in_palette(MASK), "SegmentationClassPNG")
    (here / "d/class_names.txt").write_text("_background_\ncat\npotted plant")
    data = from_files(path="d")
    assert data.class_names == ("_background_", "cat", "potted plant")
    assert data.val.labels.read(0).tolist() == CODED


def test_vocs_folders_are_never_classes(save_voc):
    save_voc(MASK, "Drawn")
    with pytest.raises(Refused, match=r"Set data\.inputs and data\.labels"):
        from_files(path="d")
