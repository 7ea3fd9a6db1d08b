"""``distnet check`` and ``distnet time`` print their reports as text or JSON."""

import json

import pytest

pytestmark = pytest.mark.forks

DIGITS = ("digits.yaml", "device=cpu")


def test_check_reports_once_in_either_form_and_trains_nothing(distnet, tmp_path):
    report = json.loads(distnet("check", *DIGITS, "train.steps=7", "--json", ranks=2).stdout)
    assert (report["steps"], report["classes"]) == (7, 10)
    assert f"{report['parameters']:,}" in distnet("check", *DIGITS).stdout
    assert not (tmp_path / "runs").exists()


def test_time_passes_on_its_options(distnet, tmp_path):
    options = ("--json", "--trace", "step.json", "--ranks", "8", "--bandwidth", "100Gbit/s")
    report = json.loads(distnet("time", *DIGITS, *options).stdout)
    assert report["step_ms"] > 0
    assert report["estimate"]["ranks"] == 8
    assert json.loads((tmp_path / "step.json").read_text())["traceEvents"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_trace_that_cannot_be_written_is_refused_before_any_work(distnet, tmp_path, ranks):
    (tmp_path / "net.py").write_text("def make():\n    raise RuntimeError('Work has begun.')\n")
    options = ("model=net.py:make", "--trace", "nowhere/step.json")
    result = distnet("time", *DIGITS, *options, ranks=ranks, code=2)
    assert "Cannot write the trace to nowhere/step.json: No such file" in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_refused_timing_neither_makes_nor_empties_its_trace(distnet, tmp_path):
    (tmp_path / "old.json").write_text("{}")
    for name in ("old.json", "new.json"):
        distnet("time", "missing.yaml", "--trace", name, code=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.json": "{}"}


def test_check_counts_one_of_a_kind_in_the_singular(distnet):
    single = ("data={name: synthetic, samples: 1}", "model=mlp", "train.steps=1")
    batch = ("train.batch_size=1", "train.norm_group=1")
    report = distnet("check", *DIGITS, *single, *batch).stdout
    assert "1 training and 1 validation sample of 32x32x3, with 10 classes" in report
    assert "1 step on cpu" in report


def test_time_prints_one_table_for_all_ranks(distnet):
    assert distnet("time", *DIGITS, ranks=2).stdout.count("Forward ms") == 1
