"""The two ways of the CIFAR-10 example, on the digits."""

import ast
import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import distnet as dn

pytestmark = pytest.mark.forks

EXAMPLE = Path(__file__).parents[2] / "examples" / "cifar10"


def test_the_loop_trains_the_model_that_the_config_does(run_ranks, device, tmp_path):
    data = "data={name: digits, augment: [{crop: {pad: 2}}, flip]}"
    overrides = (data, "train.steps=12", f"device={device}", "precision=fp32")
    result = run_ranks(1, "-m", "distnet", "train", EXAMPLE / "config.yaml", *overrides, "--json")
    summary = json.loads(result.stdout)
    wanted = load_file(tmp_path / "runs/example/model.safetensors")

    options = f"--data digits --steps 12 --device {device} --precision fp32 --share-gpus".split()
    for ranks in (1, 3):
        out = f"on-{ranks}"
        printed = run_ranks(ranks, EXAMPLE / "loop.py", *options, "--out", out).stdout
        assert printed.count(f"Validation accuracy {summary['val_accuracy']:.2%}") == 1
        found = load_file(tmp_path / out / "model.safetensors")
        assert found.keys() == wanted.keys()
        for name, array in wanted.items():
            assert np.linalg.norm(found[name] - array) < 1e-3 * np.linalg.norm(array), name


def test_the_loop_learns_in_fp16(run_ranks, device):
    options = f"--data digits --batch-size 64 --device {device} --precision fp16 --share-gpus"
    printed = run_ranks(2, EXAMPLE / "loop.py", *options.split()).stdout
    assert float(printed.removeprefix("Validation accuracy ").partition("%")[0]) > 80


@pytest.mark.parametrize("file", ["loop.py", "net.py"])
def test_the_example_names_only_the_public_api(file):
    modules = {"dn": dn, "F": dn.functions, "nn": dn.nn, "optim": dn.optim, "dn.comm": dn.comm}
    used = set()
    for node in ast.walk(ast.parse((EXAMPLE / file).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("distnet"):
            used |= {(importlib.import_module(node.module), alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            used.add((modules[ast.unparse(node.value)], node.attr))
    assert used
    assert [name for module, name in used if name not in module.__all__] == []
