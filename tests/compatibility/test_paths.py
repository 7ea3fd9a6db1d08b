"""Every public function that takes a path takes it as text and as a `Path`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from distnet.formats import caffe, nnabla, onnx
from tests.compatibility.api import api_lines
from tests.formats.onnx.support import described

FORMATS = Path(__file__).parent.parent / "formats"
TAKES_A_PATH = re.compile(r"api distnet\.([\w.]+)\((.*\b)?(\w*(path|folder|file)|source|config)\b")
# Their `source` is an axis, an array, or a name for messages.
NO_PATHS = {
    "comm.Communicator.transfer",
    "formats.caffe.Network",
    "formats.nnabla.Network",
    "functions.moveaxis",
}


def train(path):
    Path("job.yaml").write_text("{model: mlp, data: digits, device: cpu, train: {steps: 1}}")
    assert dn.train(path("job.yaml")).summary["steps"] == 1


def checkpoints(path):
    with dn.Checkpoints(path("own"), dn.nn.Linear(2, 2)) as saving:
        assert saving.save(1).is_file()


def weights(path):
    first, second = dn.nn.Linear(2, 2), dn.nn.Linear(2, 2)
    dn.save_weights(first, path("w.safetensors"))
    dn.load_weights(second, path("w.safetensors"))
    np.testing.assert_equal(second.state(), first.state())


def onnx_file(path):
    onnx.export(dn.nn.Linear(2, 5), (2,), described((2,)), path("net.onnx"))
    assert onnx.load(path("net.onnx")).input_shapes == {"input": (0, 2)}
    assert onnx.stored_description(path("net.onnx")).classes == 5


def caffe_files(path):
    shutil.copytree(FORMATS / "caffe/fixtures", ".", dirs_exist_ok=True)
    assert caffe.load_weights(caffe.load(path("layers.prototxt")), path("layers.caffemodel")) == []
    assert caffe.read_mean(path("mean.binaryproto")).ndim == 3
    Path("net.prototxt").write_text(
        """layer { name: "d" type: "Data" top: "x" top: "label" data_param { batch_size: 2 } }
        layer { name: "l" type: "SoftmaxWithLoss" bottom: "x" bottom: "label" top: "loss" }"""
    )
    Path("s.prototxt").write_text('net: "net.prototxt" base_lr: 1 lr_policy: "fixed" max_iter: 1')
    assert "name: net.prototxt" in caffe.solver_config(path("s.prototxt"), path("."))


def nnabla_file(path):
    assert nnabla.load(path(FORMATS / "nnabla/fixtures/classifier.nnp")).parameters()


USES = {
    train: ["train"],
    checkpoints: ["Checkpoints"],
    weights: ["save_weights", "load_weights"],
    onnx_file: [f"formats.onnx.{x}" for x in ("export", "load", "stored_description")],
    caffe_files: [
        f"formats.caffe.{x}" for x in ("load", "load_weights", "read_mean", "solver_config")
    ],
    nnabla_file: ["formats.nnabla.load"],
}


@pytest.mark.parametrize("path", [str, Path])
@pytest.mark.parametrize("use", USES)
def test_a_path_may_be_text(use, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use(path)


def test_no_public_function_with_a_path_is_left_out():
    found = {match[1] for match in map(TAKES_A_PATH.match, api_lines()) if match}
    assert found - NO_PATHS == {name for names in USES.values() for name in names}
