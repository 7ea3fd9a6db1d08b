"""The JSON Schema accepts the configs that distnet accepts, and catches mistakes."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import distnet as dn
from distnet.config import load_config
from distnet.config.loading import read_file
from distnet.config.schema import config_schema
from tests.docs.blocks import validator
from tests.docs.stand_ins import ROOT

PATTERNS = "configs/*.yaml", "benchmarks/*.yaml", "examples/*/*.yaml", "tests/formats/*/config.yaml"
CONFIGS = [path for pattern in PATTERNS for path in sorted(ROOT.glob(pattern))]
REGISTRIES = {
    "model": dn.models.MODELS,
    "data": dn.data.SOURCES,
    "loss": dn.functions.LOSSES,
    "optimizer": dn.optim.OPTIMIZERS,
    "schedule": dn.optim.SCHEDULES,
}


def config_with(text):
    return {"model": "convnet", "data": "digits"} | yaml.safe_load(text)


def test_the_command_prints_a_valid_schema_with_descriptions_and_defaults(run_ranks):
    schema = json.loads(run_ranks(1, "-m", "distnet", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    assert schema["definitions"].keys() == config_schema()["definitions"].keys()
    every = schema["definitions"]["Checkpoint"]["properties"]["every"]
    assert (every["default"], every["description"][:10]) == ("auto", "A duration")
    assert schema["definitions"]["optimizer.sgd"]["properties"]["momentum"]["default"] == 0.9


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_config_is_valid_as_written_and_with_its_defaults(path):
    validator().validate(read_file(path)[0])
    validator().validate(load_config(path).as_sections())


def test_every_factory_is_valid_with_its_defaults():
    for section, registry in REGISTRIES.items():
        for name in registry:
            config = load_config(config_with(f"{section}: {name}"))
            validator().validate(config.as_sections())


def test_the_config_in_a_runs_folder_is_valid(tmp_path):
    digits = dn.data.SOURCES["digits"]().train
    given = {
        "model": dn.models.mlp((8, 8, 1), 10),
        "data": list(zip(digits.inputs, digits.labels, strict=True)),
    }
    for name, arguments in {"named": {}, "given": given}.items():
        out = dn.train("digits.yaml", ["train.steps=1", f"out={tmp_path / name}"], **arguments).out
        validator().validate(read_file(Path(out) / "config.yaml")[0])


@pytest.mark.parametrize(
    "text",
    [
        "train:",
        "train: {loss_scale: auto, tta: true, norm_group: batch, time_limit: 90}",
        "engine: {cudnn: off, conv_algorithm: {'layer1.*': direct}, workspace: 25MB}",
        "optimizer: {momentum: 0.5}",
        "optimizer: {name: adam, betas: [0.9, 0.99], groups: [{match: '*', lr: 0.1}]}",
        "data: {name: digits, augment: [flip, {name: crop, pad: 1}, {cutout: }]}",
        "data: {name: digits, augment: flip}",
        "data: {path: [a.h5, b.h5], classes: {0: sky, 255: sea}, size: [8, 8], memory: 1GiB}",
        "model: {name: resnet18, weights: 'hf:a/b', freeze: conv1}",
    ],
)
def test_the_loader_and_the_schema_accept_other_forms(text):
    load_config(config_with(text))
    validator().validate(config_with(text))


@pytest.mark.parametrize(
    "text",
    [
        "trian: {}",
        "train: {epoch: 3}",
        "train: {epochs: 0}",
        "train: {loss_scale: {inital: 8}}",
        "device: tpu",
        "model: resnet19",
        "model: {name: resnet18, widths: [8]}",
        "optimizer: {momentun: 0.9}",
        "optimizer: {name: adam, momentum: 0.9}",
        "optimizer: {name: adam, betas: [0.9, 1.5]}",
        "optimizer: {groups: [{match: '*', rate: 0.1}]}",
        "data: {val: 0.1}",
        "data: {path: photos, lables: y}",
        "data: {name: digits, path: photos}",
        "data: {name: digits, augment: [flop]}",
        "data: {name: digits, augment: [{crop: {padding: 1}}]}",
        "data: {name: digits, augment: [{resized_crop: {}}]}",
    ],
)
def test_the_loader_and_the_schema_refuse_a_mistake(text):
    with pytest.raises(dn.Refused):
        load_config(config_with(text))
    assert not validator().is_valid(config_with(text))
