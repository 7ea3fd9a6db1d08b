"""Imported networks get their inputs as their files expect them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

import distnet as dn
from distnet.checkpoint.loading import open_model
from distnet.formats.safetensors import load_model, save_model
from distnet.inference.prediction import Form, predict
from distnet.inference.scoring import assess
from tests.formats.caffe.test_weights import field, layer
from tests.formats.onnx.support import small_file

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(0, 3000, (40, 4))
TABLE = RANDOM.normal(size=(1500, 2)).astype(np.float32)
POSITIONS = RANDOM.normal(size=(4, 2)).astype(np.float32)
SCORES = (TABLE[TOKENS // 2] + POSITIONS).mean(1)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_integer_input(nodes, dtype, **arrays):
    file = onnx.load(small_file(Path("net.onnx"), nodes, **arrays))
    file.graph.input[0].type.tensor_type.elem_type = dtype
    onnx.save(file, "net.onnx")


@pytest.fixture
def lookup():
    nodes = [
        make_node("Div", ["x", "two"], ["halved"]),
        make_node("Gather", ["table", "halved"], ["vectors"]),
        make_node("Add", ["vectors", "positions"], ["placed"]),
        make_node("ReduceMean", ["placed"], ["y"], axes=[1], keepdims=0),
    ]
    arrays = {"two": np.array(2), "table": TABLE, "positions": POSITIONS}
    with_integer_input(nodes, onnx.TensorProto.INT64, **arrays)
    np.savez("data.npz", x=TOKENS, y=SCORES.argmax(1))


def predicted_classes(source, *inputs):
    predict(open_model(source), inputs, Form(Path("out.csv")))
    rows = Path("out.csv").read_text().splitlines()[1:]
    Path("out.csv").unlink()
    return [int(row.split(",")[1]) for row in rows]


def test_integers_reach_a_network_as_integers_in_predict(lookup):
    np.save("tokens.npy", TOKENS)
    predict(open_model("net.onnx"), ["tokens.npy"], Form(Path("out.h5")))
    with h5py.File("out.h5") as file:
        np.testing.assert_allclose(file["y"], SCORES, atol=1e-6)
    assert predicted_classes("net.onnx", "tokens.npy") == SCORES.argmax(1).tolist()


@pytest.mark.parametrize("out", ["out.h5", "out.csv"])
def test_fractions_for_an_integer_input_are_refused(lookup, out):
    np.save("tokens.npy", TOKENS + 0.5)
    with pytest.raises(dn.Refused, match="takes x as int64"):
        predict(open_model("net.onnx"), ["tokens.npy"], Form(Path(out)))


def test_a_token_outside_the_table_is_named(lookup):
    np.save("tokens.npy", [[0, 1, 2, 4000]])
    with pytest.raises(dn.Refused, match="Index 2000 is outside"):
        predict(open_model("net.onnx"), ["tokens.npy"], Form(Path("out.h5")))


def test_integers_are_not_normalised_for_training(lookup):
    job = {"model": "net.onnx", "data": {"path": "data.npz"}, "out": "run", "device": "cpu"}
    result = dn.train(job, ["train.steps=1", "train.batch_size=8", "optimizer.lr=1e-6"])
    assert result.summary["val_accuracy"] == 1
    assert list(result.model.parameters()) == ["table", "positions"]

    # distnet 0.1 took the positions for a constant, and did not save them.
    arrays, description = load_model(Path("run/model.safetensors"))
    save_model(Path("run/model.safetensors"), {"table": arrays["table"]}, description)
    assert assess("run").scores["val_accuracy"] == 1


def caffe_network(between=""):
    """Class 0 is the first channel, which is blue to Caffe, and class 1 the last."""
    Path("net.prototxt").write_text(
        f"""input: "x" input_shape {{ dim: [1, 3, 2, 2] }} {between}
        layer {{ name: "pool" type: "Pooling" bottom: "x" top: "pool"
                 pooling_param {{ pool: MAX kernel_size: 2 }} }}
        layer {{ name: "conv" type: "Convolution" bottom: "pool" top: "y"
                 convolution_param {{ num_output: 2 kernel_size: 1 bias_term: false }} }}"""
    )
    values = np.array([1, 0, 0, 0, 0, 1], "<f4").tobytes()
    blob = field(7, field(1, bytes([2, 3, 1, 1]))) + field(5, values)
    Path("net.caffemodel").write_bytes(layer(b"conv", blob))


def test_caffes_weights_see_pictures_with_blue_first_and_arrays_as_they_are():
    caffe_network()
    for name, colour in enumerate(["blue", "red"]):
        Path(f"photos/{name}").mkdir(parents=True)
        for number in range(10):
            picture = Image.new("RGB", (2, 2), colour)
            picture.putpixel((0, 0), (0, number, 0))
            picture.save(f"photos/{name}/{number}.png")
    assert predicted_classes("net.prototxt", "photos/0/0.png", "photos/1/0.png") == [0, 1]
    assert assess("net.prototxt", ["data.path=photos"]).scores["val_accuracy"] == 1
    np.save("first_channel.npy", np.ones((1, 2, 2, 3), np.float32) * [255, 0, 0])
    assert predicted_classes("net.prototxt", "first_channel.npy") == [0]

    model = {"name": "net.prototxt", "weights": "net.caffemodel"}
    job = {"model": model, "data": {"path": "photos"}, "out": "run", "device": "cpu"}
    dn.train(job, ["train.steps=1", "train.batch_size=8", "optimizer.lr=1e-6"])
    assert predicted_classes("run", "photos/0/0.png", "photos/1/0.png") == [0, 1]


def test_a_caffe_network_does_not_predict_with_layers_that_have_no_weights():
    caffe_network('layer { name: "new" type: "Scale" bottom: "x" top: "x" }')
    with pytest.raises(dn.Refused, match=r"has no weights for these layers of .*: new\."):
        open_model("net.prototxt")


def test_a_run_of_the_first_release_keeps_its_normalised_inputs_and_its_trained_mask():
    """The network takes bytes and has a repeated token. The losses are those of distnet 0.1."""
    shutil.copytree(Path(__file__).parents[1] / "formats/version-1-onnx", ".", dirs_exist_ok=True)
    assert assess("run").scores["val_loss"] == pytest.approx(1.904557, abs=1e-5)
    job = {"model": "net.onnx", "data": "digits", "schedule": "constant", "out": "run"}
    summary = dn.train(job, ["train.steps=5", "device=cpu"]).summary
    # The mask no longer trains, so this step differs a little.
    assert summary["val_loss"] == pytest.approx(1.7755, abs=0.02)
