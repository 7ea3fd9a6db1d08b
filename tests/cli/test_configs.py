"""A config is read as meant, and a mistake in it is refused once, however the command starts."""

import pytest
import yaml

pytestmark = pytest.mark.forks

MINIMAL = "model: mlp\ndata: digits\n"
MISSPELLED = MINIMAL + "optimizer:\n  momentun: 0.9\n"
MISSPELLED_MESSAGE = "run.yaml:4: optimizer.momentun is not a setting. Did you mean momentum?\n"


def test_a_config_saved_on_windows_is_read_as_meant(distnet, tmp_path):
    typed = "Model: MLP\ndata: Digits\noptimizer: {name: AdamW, lr: 1e-3}\ncomm:\ndevice: CPU\n"
    (tmp_path / "run.yaml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    distnet("train", "run.yaml", "train.steps=1")
    used = yaml.safe_load((tmp_path / "runs/run/config.yaml").read_text())
    assert (used["model"]["name"], used["device"]) == ("mlp", "cpu")
    assert (used["optimizer"]["name"], used["optimizer"]["lr"]) == ("adamw", 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  seed: 1\n  seed: 2", "run.yaml:5: train.seed is given twice"),
        ("schedule: cosin", "run.yaml:3: cosin is not a known schedule. Did you mean cosine?"),
        ("train:\n  epochs: many", "run.yaml:4: train.epochs should be a whole number"),
        ("train:\n  batch_size: 0", "run.yaml:4: train.batch_size should be greater"),
    ],
)
def test_each_kind_of_mistake_gives_one_line(distnet, tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(MINIMAL + text)
    result = distnet("train", "run.yaml", code=2)
    assert result.stderr.startswith(message)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    ("command", "ranks"),
    [("train", 3), ("train --workers 3", 1), ("check --json", 2), ("time", 1)],
)
def test_a_mistake_is_reported_once_and_nothing_is_written(distnet, tmp_path, command, ranks):
    (tmp_path / "run.yaml").write_text(MISSPELLED)
    result = distnet(*command.split(), "run.yaml", ranks=ranks, code=2)
    assert (result.stdout, result.stderr) == ("", MISSPELLED_MESSAGE)
    assert not (tmp_path / "runs").exists()


def test_a_missing_config_is_refused_with_the_nearest_name(distnet):
    assert "Did you mean digits.yaml?" in distnet("train", "digit.yaml", code=2).stderr
