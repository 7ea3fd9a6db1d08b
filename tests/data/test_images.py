"""Folders and lists of images, in the forms that people have them in."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from distnet.data import SOURCES
from distnet.data.description import Description
from distnet.data.files import from_files, mask_file, read_inputs
from distnet.data.files.images import headers
from distnet.data.files.images import photos as images
from distnet.data.samples import BadSample
from distnet.errors import Refused

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 10, 3), dtype=np.uint8)
NAMES = [f"{'cat' if row < 6 else 'dog'}/{row:02}.png" for row in range(12)]
PHOTO = Image.fromarray(PIXELS[0])
GREY = PHOTO.convert("L")


def model_for(*shape, target="class"):
    return Description(shape, ("a", "b"), np.zeros(3), np.ones(3), target)


def places(split):
    return [split.inputs.place(row) for row in range(len(split))]


@pytest.fixture
def photos(save_image):
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        save_image(f"photos/{name}", pixels)
    return "photos"


def test_a_folder_for_each_class_is_a_data_set(photos, stacked):
    data = from_files(path=photos)
    assert (data.name, data.shape, data.class_names) == ("photos", (8, 10, 3), ("cat", "dog"))
    assert data.val.labels.tolist() == [0, 1]
    for split in (data.train, data.val):
        rows = [NAMES.index(place.removeprefix("photos/")) for place in places(split)]
        np.testing.assert_array_equal(stacked(split.inputs), PIXELS[rows], strict=True)
        assert split.labels.tolist() == [row // 6 for row in rows]


def test_what_folders_collect_is_passed_over(photos, here, save_image, contents):
    clean = contents(from_files(path=photos))
    for name in ["cat/._00.png", "cat/.DS_Store", "dog/Thumbs.db", "dog/notes.txt", "index.csv"]:
        (here / photos / name).write_text("not an image")
    for name in [".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "cat/@eaDir/a.png", "logo.png"]:
        save_image(f"photos/{name}", PHOTO)
    (here / "photos/empty").mkdir()
    (here / "photos/cat/loop").symlink_to(here / "photos/cat")
    (here / "photos/cat/00.png").rename(here / "photos/cat/00.PNG")
    for path in ("photos/", "photos/*/*.[pP][nN][gG]", ["photos/cat", "photos/dog"]):
        assert contents(from_files(path=path)) == clean


@pytest.mark.parametrize("held_out", ["val", "Validation", "test"])
def test_train_and_val_folders_are_the_parts(held_out, save_image):
    for row, name in enumerate(NAMES):
        save_image(f"d/{'train' if row % 3 else held_out}/{name}", PIXELS[row])
    save_image("d/test/unlabelled.png", PHOTO)
    expected = [f"d/{held_out}/{name}" for name in NAMES[::3]]
    # A test part has to be asked for.
    whole = {"path": "d", "val": "d" if held_out == "test" else None}
    for keys in (whole, {"path": "d/train", "val": f"d/{held_out}"}):
        data = from_files(**keys)
        assert (len(data.train), places(data.val)) == (8, expected)
    assert len(from_files(data.description, path="d", val=1.0).val) == 12
    save_image(f"d/{held_out}/fox/a.png", PHOTO)
    with pytest.raises(Refused, match=r"fox/a.png has the label 'fox', which training does not"):
        from_files(**whole)


def test_class_names_are_text_in_counting_order(save_image):
    for name in ("10", "9", "007", "cafe\u0301"):
        save_image(f"d/{name}/a.png", PHOTO)
        save_image(f"d/{name}/b.png", PHOTO)
    assert from_files(path="d").class_names == ("007", "9", "10", "café")


def test_a_pattern_finds_the_groups_in_paths(save_image):
    for row in range(24):
        save_image(f"d/{'ab'[row % 2]}/patient{row // 4}_{row}.png", PHOTO)
    data = from_files(path="d", groups=r"patient\d+", val=0.3)
    train, val = ({place[4:12] for place in places(split)} for split in (data.train, data.val))
    assert (len(train), len(val), train & val) == (4, 2, set())
    with pytest.raises(Refused, match=r"does not match a/patient0_0.png"):
        from_files(path="d", groups="case")


def sideways(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "form", "options", "expected"),
    [
        ("a.BMP", PHOTO, {}, PHOTO),
        ("a.webp", PHOTO, {"lossless": True}, PHOTO),
        ("a.png", PHOTO.convert("RGBA"), {}, PHOTO),
        ("a.tif", PHOTO.convert("CMYK"), {}, PHOTO),
        ("a.png", PHOTO.quantize(), {}, PHOTO),
        ("a.gif", PHOTO.quantize(), {}, PHOTO),
        ("a.png", *sideways(PHOTO), PHOTO),
        ("a.tif", *sideways(PHOTO), PHOTO),
        ("a.png", GREY, {}, GREY),
        ("a.png", GREY.convert("LA"), {}, GREY),
        ("a.png", np.asarray(GREY).astype(np.uint16) * 257, {}, GREY),
        ("a.tiff", (np.asarray(GREY).astype(np.uint16) * 257).astype(">u2"), {}, GREY),
        ("a.tiff", np.asarray(GREY) / np.float32(255), {}, GREY),
        ("a.png", Image.new("RGBA", (10, 8), (9, 9, 9, 0)), {}, Image.new("L", (10, 8), 255)),
    ],
)
def test_the_form_of_an_image_makes_no_difference(name, form, options, expected, save_image):
    save_image(name, form, **options)
    for shape, mode in [((8, 10, 3), "RGB"), ((0, 0, 3), "RGB"), ((8, 10, 1), "L")]:
        samples = read_inputs([name], model_for(*shape))
        assert samples.shape == (8, 10, shape[2])
        np.testing.assert_array_equal(samples.read(0).squeeze(), expected.convert(mode))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_large_sideways_jpeg_gives_its_upright_centre(mode, save_image):
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[:200, 180:620], pixels[200:, 180:620] = (200, 30, 30), (30, 30, 200)
    image, options = sideways(Image.fromarray(pixels).convert(mode))
    save_image("a.JPG", image, **options)
    sample = read_inputs(["a.JPG"], model_for(16, 16, 3)).read(0).astype(int)
    assert np.abs(sample[:6] - (200, 30, 30)).max() < 12
    assert np.abs(sample[10:] - (30, 30, 200)).max() < 12


def test_size_and_channels_come_from_the_images_or_the_keys(photos, save_image):
    assert from_files(path=photos, size=4, channels=1).train.inputs.read(0).shape == (4, 4, 1)
    assert from_files(path=photos, size=(4, 6)).shape == (4, 6, 3)
    for name in NAMES:
        save_image(f"photos/{name}", GREY)
    assert from_files(path=photos).shape == (8, 10, 1)
    save_image("photos/cat/00.png", PHOTO.resize((9, 8)))
    assert from_files(path=photos).shape == (256, 256, 3)
    assert from_files(path=photos, size="own").shape == (8, 0, 3)


def test_opening_decodes_a_bounded_number_of_images(photos, monkeypatch):
    opened = []
    monkeypatch.setattr(images, "SURVEYED_IMAGES", 2)
    monkeypatch.setattr("distnet.data.files.statistics.MAX_SURVEYED", 3)
    read = headers.read_bytes
    monkeypatch.setattr(headers, "read_bytes", lambda path: opened.append(path) or read(path))
    from_files(path=photos)
    assert len(opened) == 5


@pytest.mark.parametrize("length", [0, 20, 120])
def test_a_broken_image_is_named(length, photos, here):
    data = from_files(path=photos)
    path = here / data.val.inputs.place(0)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(BadSample, match=data.val.inputs.place(0)):
        data.val.inputs.read(0)


def test_an_image_past_the_limit_is_refused_undecoded(save_image, monkeypatch):
    save_image("a.png", PHOTO)
    monkeypatch.setattr(headers, "MAX_PIXELS", 79)
    with pytest.raises(BadSample, match="10 × 8 pixels, and the limit is 79"):
        read_inputs(["a.png"], model_for(8, 8, 3)).read(0)


def test_images_without_labels_say_how_to_give_them(photos):
    with pytest.raises(Refused, match="a folder for each class"):
        from_files(path="photos/cat")
    with pytest.raises(Refused, match="nowhere does not exist"):
        from_files(path="nowhere")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,label\n", "{name},{label}"),
        ("\ufeffAnimal;File\r\n", '"{label}";"./{name}"'),
        ("", "{name} {label}"),
        ("", "{windows}\t{label}"),
        ("id,image,class\n", "7,{name},{label}"),
    ],
)
def test_a_list_of_paths_and_labels_equals_the_folders(header, line, photos, here, contents):
    expected = contents(from_files(path=photos))
    (here / "photos/cat").rename(here / "photos/my cat")
    names = [name.replace("cat", "my cat") for name in NAMES]
    lines = [
        line.format(name=name, windows=name.replace("/", "\\"), label=old[:3])
        for name, old in zip(names, NAMES, strict=True)
    ]
    (here / "photos/list.txt").write_text(header + "\n".join(lines))
    data = from_files(path="photos/list.txt")
    assert contents(data) == expected
    assert read_inputs(["photos/list.txt"], data.description).place(0) == "photos/my cat/00.png"


@pytest.mark.parametrize(
    ("header", "cells", "keys"),
    [
        ("tags", ["a|b", "b", ""], {}),
        ("tags", ["b a", "b", ""], {"target": "multilabel"}),
        ("a,b", ["1,1", "0,1", "0,0"], {}),
        ("a,b", ["yes,TRUE", "no,TRUE", "no,FALSE"], {}),
    ],
)
def test_a_list_may_give_several_labels(header, cells, keys, photos, here):
    lines = [f"{name},{cells[row % 3]}" for row, name in enumerate(NAMES)]
    (here / "list.csv").write_text("\n".join([f"file,{header}", *lines]))
    with pytest.raises(Refused, match=r"row 2 names cat/00.png, which does not.*data.folder"):
        from_files(path="list.csv", **keys)
    known = from_files(path="list.csv", folder=photos, **keys).description
    assert (known.target, known.class_names) == ("multilabel", ("a", "b"))
    labels = from_files(known, path="list.csv", folder=photos, val=1.0).val.labels
    assert labels.tolist() == [[1, 1], [0, 1], [0, 0]] * 4


def test_prediction_sees_what_validation_saw(photos, stacked):
    data = from_files(path=photos, size=6)
    samples = read_inputs(places(data.val), data.description)
    np.testing.assert_array_equal(stacked(samples), stacked(data.val.inputs))
    assert [samples.place(0), samples.place(1)] == places(data.val)
    assert len(read_inputs([photos, "photos/cat/00.png"], data.description)) == 13


def test_folders_are_scored_by_name_against_a_known_data_set(save_image):
    for name in ("7", "3"):
        save_image(f"d/{name}/a.png", PHOTO)
    data = from_files(SOURCES["digits"]().description, path="d", val=1.0)
    assert (data.val.labels.tolist(), data.val.inputs.shape, len(data.train)) == (
        [3, 7],
        (8, 8, 1),
        0,
    )


def test_the_key_says_which_folder_is_which_output_of_an_imported_model(photos):
    known = Description((8, 8, 3), ("0", "1"), np.zeros(3), np.ones(3))
    with pytest.raises(Refused, match="has the label 'cat'"):
        from_files(known, path=photos, val=1.0)
    for classes, first in [("sorted", 0), (["dog", "cat"], 1)]:
        assert from_files(known, path=photos, val=1.0, classes=classes).val.labels[0] == first


MASKS = PIXELS[..., 0] % 2
COLOURS = np.array([[0, 0, 0], [255, 0, 64]], np.uint8)


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS[::-1].tobytes())
    return image


@pytest.mark.parametrize(
    ("image_name", "mask_name", "form", "names"),
    [
        ("images/{}.bmp", "masks/{}.png", lambda mask: mask, ("0", "1")),
        ("imgs/a{}.png", "labels/a{}_mask.PNG", lambda mask: mask * 255, ("0", "255")),
        ("train/images/{}.png", "train/masks/{}.png", lambda mask: mask > 0, ("0", "255")),
        ("images/train/{}.png", "annotations/train/{}.png", with_palette, ("0", "1")),
        ("images/img_{}.png", "masks/mask_{}.png", COLOURS.__getitem__, ("0", "#ff0040")),
    ],
)
def test_masks_are_matched_by_name_and_saved_as_they_came(
    image_name, mask_name, form, names, save_image, stacked, here
):
    for row in range(12):
        save_image("d/" + image_name.format(row), PIXELS[row])
        save_image("d/" + mask_name.format(row), form(MASKS[row]))
    data = from_files(path="d")
    assert (data.description.target, data.class_names) == ("mask", names)
    masks = stacked(data.train.labels)
    np.testing.assert_array_equal(masks, stacked(data.train.inputs)[..., 0] % 2, strict=True)
    assert len(read_inputs(["d"], data.description)) == 12

    like, mask_path = data.train.inputs.place(0), here / data.train.labels.place(0)
    mask_path.write_bytes(mask_file(masks[0], like, "a.png", data.description))
    np.testing.assert_array_equal(data.train.labels.read(0), masks[0])


def test_an_image_and_its_mask_are_stretched_alike_and_the_prediction_back(save_image, here):
    mask = np.zeros((16, 64), np.uint8)
    mask[:, :16] = 1
    for name in "abc":
        save_image(f"d/images/{name}.png", mask * 255)
        save_image(f"d/masks/{name}.png", mask)
    data = from_files(path="d", size=8)
    small = data.val.labels.read(0)
    np.testing.assert_array_equal(data.val.inputs.read(0)[..., 0] > 127, small)
    (here / "out.png").write_bytes(mask_file(small, "d/images/a.png", "out.png"))
    np.testing.assert_array_equal(Image.open("out.png"), mask)


def test_masks_that_do_not_fit_are_named(save_image, here):
    for row in range(4):
        save_image(f"d/images/{row}.png", PIXELS[row])
        save_image(f"d/masks/{row}.png", MASKS[row])
    masks = from_files(path="d").val.labels
    assert from_files(path="d", classes=["sky", "sea"]).class_names == ("sky", "sea")
    with pytest.raises(Refused, match=r"sky, in data\.classes, is not a value"):
        from_files(path="d", classes={"sky": "above", "sea": "below"})
    save_image(masks.place(0), MASKS[0] * 7)
    with pytest.raises(BadSample, match=rf"{masks.place(0)} has the value 7.*data.classes"):
        masks.read(0)
    named = from_files(path="d", classes={0: "sky", 1: "sea", 7: "boat"}).train
    row = places(named).index(masks.place(0).replace("masks", "images"))
    np.testing.assert_array_equal(named.labels.read(row), MASKS[0] * 2)
    save_image(masks.place(0), MASKS[0, 1:])
    with pytest.raises(BadSample, match=r"has 10 × 7 pixels, but its image .* has 10 × 8"):
        masks.read(0)
    (here / "d/masks/2.png").unlink()
    with pytest.raises(Refused, match=r"d/images/2.png has no mask"):
        from_files(path="d")
