"""A config as people type it is read as meant."""

from datetime import timedelta
from operator import attrgetter
from pathlib import Path

import pytest
import yaml

from distnet.config import load_config, loading
from distnet.errors import Refused

MINIMAL = "model: mlp\ndata: digits\n"

FULL = """\
model: {name: resnet9}
data:
  name: cifar10  # a comment
  augment: [{crop: {pad: 4}}, flip, {cutout: {size: 8}}]
loss: {name: cross_entropy, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.4, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
schedule: {name: linear, warmup: 0.2}
train:
  epochs: 24
  batch_size: 512
  norm_group: 32
  micro_batch: null
  exact: false
  seed: 0
  log_every: 10
checkpoint: {every: 10m, keep: 3}
device: auto
precision: auto
engine: {cudnn: auto, blas: auto, conv_algorithm: fastest, workspace: 1GiB, deterministic: false}
comm: {overlap: true, bucket: auto, dtype: auto, timeout: 5m}
out: runs/cifar10
"""


def test_every_section_is_read(load):
    config = load(FULL)
    assert (config.model.name, config.data.name) == ("resnet9", "cifar10")
    assert [step.name for step in config.data.augment] == ["crop", "flip", "cutout"]
    assert config.data.augment[0].options["pad"] == 4
    assert config.loss.options["label_smoothing"] == 0.1
    assert config.optimizer.options["weight_decay"] == 0.0005
    assert config.schedule.options["warmup"] == 0.2
    assert (config.train.epochs, config.train.batch_size) == (24, 512)
    assert config.out == Path("runs/cifar10")


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(FULL.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(FULL.encode("utf-16"), id="UTF-16"),
        pytest.param(FULL.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF"),
        pytest.param(FULL.replace("\n", " \t\n"), id="trailing tabs"),
        pytest.param(FULL.upper().replace("RUNS/CIFAR10", "runs/cifar10"), id="upper case"),
        pytest.param(FULL.replace("_", "-"), id="hyphens"),
        pytest.param(FULL.replace("resnet9", "ResNet-9"), id="a paper's spelling"),
        pytest.param(FULL.replace("sgd", "\uff53\uff47\uff44"), id="full-width letters"),
        pytest.param(FULL.replace("a comment", "a\xa0\u201cnote\u201d"), id="a typeset comment"),
        pytest.param(FULL.replace("0.4", '"0.4"'), id="quoted number"),
        pytest.param(FULL.replace("null", "None"), id="Python's None"),
        pytest.param("---\n" + FULL + "...\n", id="document markers"),
    ],
)
def test_the_way_a_file_is_saved_or_typed_does_not_matter(load, saved):
    assert load(saved) == load(FULL)


@pytest.mark.parametrize(
    ("line", "attribute", "expected"),
    [
        ("train: {steps: 1e3}", "train.steps", 1000),
        ("train: {steps: 10_000}", "train.steps", 10_000),
        ("train: {seed: 010}", "train.seed", 10),
        ("train: {eval_every: null}", "train.eval_every", None),
        ("train: {tta: true}", "train.tta", 1),
        ("train: {tta: 2}", "train.tta", 2),
        ("train: {loss_scale: AUTO}", "train.loss_scale", None),
        ("train: {loss_scale: {}}", "train.loss_scale.initial", 65536),
        ("train: {loss_scale: {Initial: 1e3}}", "train.loss_scale.initial", 1000),
        ("engine: {cudnn: off}", "engine.cudnn", "off"),
        ("engine: {blas: true}", "engine.blas", "on"),
        ("engine: {workspace: 1.5 GiB}", "engine.workspace", 3 * 2**29),
        ("engine: {workspace: 0}", "engine.workspace", 0),
        ("comm: {bucket: 25mb}", "comm.bucket", 25_000_000),
        ("comm: {bucket: 1e6}", "comm.bucket", 1_000_000),
        ("comm: {bucket: auto}", "comm.bucket", None),
        ("comm: {timeout: 90}", "comm.timeout", timedelta(seconds=90)),
        ("comm: {timeout: 0.5s}", "comm.timeout", timedelta(seconds=0.5)),
        ("checkpoint: {every: 1h30m}", "checkpoint.every", timedelta(minutes=90)),
        ("checkpoint: {every: 10 min}", "checkpoint.every", timedelta(minutes=10)),
        ("checkpoint: {every: 500}", "checkpoint.every", 500),
        ("checkpoint: {every: 500 steps}", "checkpoint.every", 500),
        ("checkpoint: {every: null}", "checkpoint.every", None),
        ("out: 007", "out", Path("007")),
        ("out: 1e3", "out", Path("1e3")),
        ("out: 2025-01-31", "out", Path("2025-01-31")),
        ("out: 'runs/\u201cbest\u201d'", "out", Path("runs/\u201cbest\u201d")),
        ("out: ~/runs", "out", Path.home() / "runs"),
    ],
)
def test_a_value_is_read_as_meant_and_written_back(load, line, attribute, expected):
    config = load(MINIMAL + line)
    value = attrgetter(attribute)(config)
    assert value == expected
    assert isinstance(value, bool) == isinstance(expected, bool)
    assert load(config.as_yaml()) == config


def test_an_empty_section_means_its_defaults(load):
    assert load(MINIMAL + "train:\noptimizer:\nloss: {}\ncomm:\nout:\n") == load(MINIMAL)


@pytest.mark.parametrize("augment", ["", "[]", "none"])
def test_augment_may_be_empty(load, augment):
    assert load(f"model: mlp\ndata:\n  name: digits\n  augment: {augment}").data.augment == ()


def test_anchors_and_merges_are_followed(load):
    augment = "[{crop: &wide {pad: 3}}, {crop: {<<: *wide}}, {crop: {<<: *wide, pad: 1}}]"
    config = load(f"model: mlp\ndata: {{name: digits, augment: {augment}}}")
    assert [step.options["pad"] for step in config.data.augment] == [3, 3, 1]


@pytest.mark.parametrize(
    ("train", "size"),
    [
        ("{batch_size: 512}", 32),
        ("{batch_size: 100}", 50),
        ("{batch_size: 97}", 97),
        ("{batch_size: 8}", 8),
        ("{batch_size: 64, norm_group: Batch}", 64),
        ("{batch_size: 64, norm_group: 8}", 8),
    ],
)
def test_the_group_size_follows_from_the_batch(load, train, size):
    assert load(f"{MINIMAL}train: {train}").train.group_size == size


def test_as_yaml_fills_in_every_default(load):
    written = yaml.safe_load(load(MINIMAL).as_yaml())
    assert list(written) == list(yaml.safe_load(FULL))
    assert written["train"]["norm_group"] == 32
    assert written["engine"]["workspace"] == "1GiB"
    assert written["checkpoint"] == {"every": "auto", "keep": 3, "retry_for": "2m"}
    assert written["comm"]["bucket"] == "auto"
    assert written["optimizer"]["lr"] > 0
    assert written["out"] == "runs/run"


def test_a_mapping_is_read_like_a_file_and_left_unchanged(load):
    values = {"model": "mlp", "data": {"name": "synthetic", "shape": (4, 1)}, "out": Path("here")}
    config = load_config(values, ["data.classes=3"])
    assert config == load(
        "model: mlp\ndata: {name: synthetic, shape: [4, 1], classes: 3}\nout: here"
    )
    assert "classes" not in values["data"]


def test_a_given_model_takes_the_place_of_the_section(load):
    config = load("data: digits", model_given=True)
    assert config.model is None
    assert load(MINIMAL, model_given=True) == config
    assert load(config.as_yaml(), model_given=True) == config


@pytest.mark.parametrize("folder", ["distnet/configs", "configs"], ids=["wheel", "checkout"])
def test_a_shipped_config_is_found_unless_a_file_has_its_name(tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "tiny.yaml").write_text(MINIMAL + "train: {epochs: 1}")
    monkeypatch.setattr(loading, "PACKAGE", tmp_path / "distnet")
    monkeypatch.chdir(tmp_path)
    assert load_config("tiny.yaml").train.epochs == load_config("tiny").train.epochs == 1
    with pytest.raises(Refused, match=r"tini\.yaml does not exist\. Did you mean tiny\.yaml\?"):
        load_config("tini.yaml")
    Path("tiny.yaml").write_text(MINIMAL + "train: {epochs: 2}")
    assert load_config("tiny.yaml").train.epochs == 2


def test_every_shipped_config_loads_back_from_its_own_yaml(load):
    names = list(loading.shipped_configs())
    assert "digits.yaml" in names
    for name in names:
        config = load_config(name)
        assert load(config.as_yaml()) == config
