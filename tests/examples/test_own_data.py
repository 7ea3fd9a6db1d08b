"""The examples for tables and volumes work as their READMEs say."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import h5py
import pytest

pytestmark = pytest.mark.forks

EXAMPLES = Path(__file__).parents[2] / "examples"


def follow(example, run_ranks, tmp_path):
    """Runs the README's commands, and gives the run's summary and the last command's output."""
    for path in (EXAMPLES / example).glob("*.*"):
        shutil.copy(path, tmp_path)
    for line in (tmp_path / "README.md").read_text().splitlines():
        if line.startswith("    "):
            program, *arguments = shlex.split(line)
            result = run_ranks(1, *([] if program == "python" else ["-m", program]), *arguments)
    return json.loads((tmp_path / "runs" / example / "summary.json").read_text()), result.stdout


def test_regression(run_ranks, tmp_path):
    summary, printed = follow("regression", run_ranks, tmp_path)
    assert 35 < summary["val_rmse"] < 60
    with (tmp_path / "flats.csv").open() as file:
        pairs = zip(csv.DictReader(file), csv.DictReader(printed.splitlines()), strict=True)
        assert max(abs(float(true["rent"]) - float(found["rent"])) for true, found in pairs) < 250


def test_segmentation(run_ranks, tmp_path):
    summary, _ = follow("segmentation", run_ranks, tmp_path)
    assert summary["best"]["val_dice/lesion"] > 0.7
    with (
        h5py.File(tmp_path / "masks.h5") as found,
        h5py.File(tmp_path / "scans/scan-00.h5") as scan,
    ):
        assert (found["masks"][0] == scan["mask"][()]).mean() > 0.98
