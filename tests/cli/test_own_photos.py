"""From a folder of photos to predictions and a report, with no Python written."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image
from sklearn import metrics

import distnet as dn

pytestmark = pytest.mark.forks


def test_init_train_report_eval_and_predict_agree(distnet, tmp_path, monkeypatch):
    # The ranks outnumber the GPUs of most machines.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    digits = dn.data.SOURCES["digits"]()
    for part, split in {"train": digits.train, "val": digits.val}.items():
        for row, (pixels, label) in enumerate(zip(split.inputs, split.labels, strict=True)):
            path = tmp_path / "photos" / part / f"digit {label}" / f"{row}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[..., 0] * 15).resize((12 + row % 3, 12)).save(path)
    (tmp_path / "job.yaml").write_text(distnet("init", "photos/", "size=12").stdout)
    distnet("train", "job.yaml", "model=convnet", "train.epochs=3", ranks=4)
    assert "digit 7" in Path(tmp_path, distnet("report", "runs/job").stdout.strip()).read_text()

    scores = json.loads(distnet("eval", "runs/job", "--json", ranks=3).stdout)
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("photos/val/*/*.jpg"))
    rows = list(csv.DictReader(distnet("predict", "runs/job", *files).stdout.splitlines()))
    assert [row["input"] for row in rows] == list(map(str, files))
    true, predicted = [path.parent.name for path in files], [row["class"] for row in rows]
    assert 0.3 < scores["val_accuracy"] == metrics.accuracy_score(true, predicted)
    assert scores["confusion"] == metrics.confusion_matrix(true, predicted).tolist()
    summary = json.loads((tmp_path / "runs/job/summary.json").read_text())
    assert summary["val_accuracy"] == scores["val_accuracy"]
