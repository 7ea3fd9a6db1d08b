"""Runs and models of the first release read images and volumes as that release did.

pictures-1.json holds what that release made of the folders that `write_folders` writes: for each,
its description, and the `samples_of` the data set that has the folder as both of its parts.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from distnet.data.description import Description
from distnet.data.files import from_files, read_inputs

nibabel = pytest.importorskip("nibabel")

STORED = Path(__file__).with_name("pictures-1.json")
FOLDERS = "deep", "stacks", "voc", "volumes"


def write_folders():
    def new(name):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        return name

    for row in range(2):
        values = np.arange(6, dtype=np.uint8).reshape(2, 3) + row
        Image.fromarray(values * np.uint16(100)).save(new(f"deep/{row}/a.png"))
        first, second = Image.fromarray(values), Image.fromarray(values * 9)
        first.save(new(f"stacks/{row}/a.tif"), save_all=True, append_images=[second])

        first.save(new(f"voc/JPEGImages/{row}.png"))
        mask = Image.fromarray(np.array([0, 1, 255], np.uint8)[values % 3])
        mask.putpalette([row, 9, 0] * 255 + [224, 224, 192])
        mask.save(new(f"voc/SegmentationClass/{row}.png"))

        affine, volume = np.diag([1 - 2 * row, 1, 1, 1]), values[..., None]
        nibabel.Nifti1Image(volume, affine).to_filename(new(f"volumes/imagesTr/{row}.nii"))
        labels = nibabel.Nifti1Image(volume % 3, affine + 9 * np.eye(4, k=3))
        labels.to_filename(new(f"volumes/labelsTr/{row}.nii"))
    Path(new("voc/ImageSets/Segmentation/val.txt")).write_text("1")
    Path("volumes/dataset.json").write_text('{"labels": {"air": 0, "organ": 1, "ignore": 2}}')


def samples_of(data):
    parts = [part for split in (data.train, data.val) for part in (split.inputs, split.labels)]
    return [
        part.tolist() if isinstance(part, np.ndarray) else [part.read(x).tolist() for x in (0, 1)]
        for part in parts
    ]


@pytest.mark.parametrize("folder", FOLDERS)
def test_files_are_read_as_the_release_read_them(folder, here):
    write_folders()
    stored = json.loads(STORED.read_text())[folder]
    known = Description.from_json(stored["description"])
    resumed = from_files(None, 1, path=folder, val=folder)
    assert (resumed.class_names, resumed.mean) == (known.class_names, known.mean)
    for data in (resumed, from_files(known, path=folder, val=folder)):
        assert samples_of(data) == stored["samples"]
        assert not data.description.has_unlabelled
    inputs = read_inputs([folder], known)
    assert [inputs.read(row).tolist() for row in range(len(inputs))] == stored["samples"][0]
