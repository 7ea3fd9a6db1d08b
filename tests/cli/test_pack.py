"""``distnet pack``, and training and predicting with what it writes."""

import json

import numpy as np
import pytest
from PIL import Image

from distnet.data.files import from_files
from distnet.errors import Refused
from distnet.tools.packing import pack


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row in range(40):
        path = tmp_path / "photos" / ["dark", "light"][row % 2] / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((20, 16 + row, 3), row + 200 * (row % 2), np.uint8)).save(path)
    return tmp_path


def test_a_model_trained_on_a_packed_file_predicts_on_the_images(photos, distnet):
    result = json.loads(distnet("pack", "photos", "p.h5", "size=4", "val=0.2", "--json").stdout)
    assert (result["train_samples"], result["val_samples"]) == (32, 8)
    config = {"model": "mlp", "data": {"path": "p.h5"}, "train": {"batch_size": 8, "epochs": 5}}
    (photos / "job.yaml").write_text(json.dumps(config))
    distnet("train", "job.yaml")
    lines = distnet("predict", "runs/job", "photos/dark/0.jpg", "photos/light/1.jpg").stdout
    assert [line.split(",")[1] for line in lines.splitlines()[1:]] == ["dark", "light"]


def test_a_broken_image_leaves_no_file(photos):
    pack("photos", photos / "whole.h5", ["size=4"])
    held_out = from_files(path="whole.h5").val.inputs.place(0)
    (photos / held_out).write_bytes(b"")
    with pytest.raises(Refused, match=f"{held_out} is not an image"):
        pack("photos", photos / "p.h5", ["size=4"])
    assert sorted(path.name for path in photos.iterdir()) == ["photos", "whole.h5"]


@pytest.mark.parametrize(
    ("out", "keys", "message"),
    [
        ("mine.h5", [], "exists. Choose"),
        ("p.npz", [], "should end in .h5"),
        ("gone/p.h5", [], "there is no folder"),
        ("p.h5", ["sise=4"], "Did you mean size?"),
        ("p.h5", ["mean=4"], "data.mean is not stored"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_lost(out, keys, message, photos):
    (photos / "mine.h5").write_text("mine")
    with pytest.raises(Refused, match=message):
        pack("photos", photos / out, keys)
    assert (photos / "mine.h5").read_text() == "mine"
