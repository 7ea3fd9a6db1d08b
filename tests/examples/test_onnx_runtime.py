"""The Python example for ONNX Runtime gives the answers of distnet predict."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from distnet import nn
from distnet.data.description import Description
from distnet.formats import onnx

pytestmark = pytest.mark.forks

EXAMPLE = Path(__file__).parents[2] / "examples/onnx_runtime/classify.py"
QUARTER_TURN = 6


@pytest.mark.parametrize("side", [32, 28, 20], ids=["whole", "cropped", "cropped and resized"])
def test_the_example_prepares_photos_as_predict_does(run_ranks, tmp_path, side):
    random, names = np.random.default_rng(0), []
    for number, size in enumerate([(32, 32), (20, 25), (45, 60), (257, 301)]):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = QUARTER_TURN if number % 2 else 1
        blocks = Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8))
        names.append(f"{number}.jpg")
        blocks.resize(size, Image.Resampling.NEAREST).save(tmp_path / names[-1], exif=exif)

    # Each pixel has weights of its own, so one that is out of place shows.
    weights = nn.initializers.normal(1 / side)
    model = nn.Sequential(nn.Flatten(), nn.Linear(side * side * 3, 3, initializer=weights))
    mean, std = np.full(3, 120, np.float32), np.full(3, 60, np.float32)
    description = Description((32, 32, 3), ("cat", "dog", "fox"), mean, std)
    onnx.export(model, (side, side, 3), description, tmp_path / "model.onnx")

    predict = "-m", "distnet", "predict", "--device=cpu"
    wanted, found = (
        list(csv.DictReader(run_ranks(1, *program, "model.onnx", *names).stdout.splitlines()))
        for program in (predict, [EXAMPLE])
    )
    assert [row["input"] for row in found] == names
    for own, theirs in zip(found, wanted, strict=True):
        assert own["class"] == theirs["class"]
        assert float(own["probability"]) == pytest.approx(float(theirs["probability"]), abs=1e-5)
