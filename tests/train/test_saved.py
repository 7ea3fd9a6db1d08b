"""Opening saved models, converting them, and naming a network's file in place of a config."""

import json
import shutil
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest

import distnet as dn
from distnet import nn
from distnet.checkpoint.loading import open_model
from distnet.config import load_config
from distnet.config.loading import require_data
from distnet.formats.safetensors import load_model, save_model
from distnet.inference.prediction import Form, predict
from distnet.tools.conversion import convert
from distnet.tools.inspection import check

NET = """
from pathlib import Path
from distnet import nn

Path("imported").touch()

def make(classes, width=4):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, classes))
"""
PROTOTXT = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [5, 1, 8, 8] } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: %d kernel_size: %d weight_filler { type: "xavier" } } }
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    dn.train("digits.yaml", ["model.widths=[8]", "train.steps=2", "device=cpu", f"out={out}"])
    arrays, description = load_model(out / "best.safetensors")
    save_model(out / "best.safetensors", {name: x + 1 for name, x in arrays.items()}, description)
    return out


@pytest.fixture
def run(trained):
    """A finished run, whose best model differs from its last."""
    return Path(shutil.copytree(trained, "run"))


def holds(saved, path):
    np.testing.assert_equal(saved.model.state(), load_model(path)[0])


def scores(saved, images):
    inputs = dn.tensor((images - saved.description.mean) / saved.description.std)
    with dn.using(training=False):
        return saved.model(inputs).numpy()


def test_a_run_gives_its_final_model_or_its_best(run, capsys):
    saved = open_model("run")
    holds(saved, run / "model.safetensors")
    assert (saved.shape, saved.description.classes) == ((8, 8, 1), 10)
    assert saved.config_path == run / "config.yaml"
    holds(open_model("run", best=True), run / "best.safetensors")
    assert capsys.readouterr().err == ""

    (run / "summary.json").write_text(json.dumps({"state": "stopped"}))
    holds(open_model("run"), run / "best.safetensors")
    assert "run has not finished: using its best.safetensors" in capsys.readouterr().err


def test_a_run_at_a_url_opens_with_a_copy_of_its_config(run):
    fsspec.filesystem("memory").put(str(run), "memory://saved/run", recursive=True)
    saved = open_model("memory://saved/run")
    holds(saved, run / "model.safetensors")
    assert saved.config_path.read_bytes() == (run / "config.yaml").read_bytes()


def test_code_runs_only_if_the_config_or_the_caller_names_it():
    Path("net.py").write_text(NET)
    dn.train({"model": {"name": "net.py:make", "width": 3}, "data": "digits"}, ["train.steps=1"])
    Path("imported").unlink()
    with pytest.raises(dn.Refused, match=r"if you trust it, add --model .*net\.py:make"):
        open_model("runs/run/model.safetensors")
    assert not Path("imported").exists()
    holds(open_model("runs/run"), "runs/run/model.safetensors")

    Path("net.py").rename("moved.py")
    with pytest.raises(dn.Refused, match=r"net\.py is no longer there\. Give its new place"):
        open_model("runs/run")
    holds(open_model("runs/run", factory="moved.py:make"), "runs/run/model.safetensors")
    config = Path("runs/run/config.yaml")
    config.write_text(config.read_text().replace("net.py", "moved.py"))
    holds(open_model("runs/run"), "runs/run/model.safetensors")


def test_a_model_from_python_has_to_be_given_again(train):
    train("train.steps=1", model=nn.Sequential(nn.Flatten(), nn.Linear(64, 10)))
    with pytest.raises(dn.Refused, match="does not name its model"):
        open_model("run")
    again = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    holds(open_model("run", model=again), "run/model.safetensors")
    with pytest.raises(dn.Refused, match=r"1\.weight is \(10, 64\), not \(3, 64\)"):
        open_model("run", model=nn.Sequential(nn.Flatten(), nn.Linear(64, 3)))


@pytest.mark.parametrize(
    ("out", "pytorch"), [("a.safetensors", False), ("a.safetensors", True), ("a.ONNX", False)]
)
def test_a_converted_model_opens_and_gives_the_same_scores(run, out, pytorch):
    if out.endswith("ONNX"):
        pytest.importorskip("onnx")
    convert("run", out, pytorch=pytorch)
    images = np.random.default_rng(0).uniform(0, 16, (3, 8, 8, 1)).astype(np.float32)
    original, converted = open_model("run"), open_model(out)
    np.testing.assert_allclose(scores(converted, images), scores(original, images), atol=1e-5)
    assert converted.description.class_names == original.description.class_names


@pytest.mark.parametrize(
    ("source", "out", "options", "expected"),
    [
        ("run", "run/model.safetensors", {"overwrite": True}, "never replaced"),
        ("link.safetensors", "run/best.safetensors", {"overwrite": True}, "never replaced"),
        ("run/model.safetensors", "run/best.safetensors", {}, "add --overwrite"),
        ("run", "a.pt", {}, "For PyTorch, write .safetensors with --pytorch"),
        ("run", "a.onnx", {"pytorch": True}, "--pytorch is a layout"),
        ("run", "a.yaml", {}, "Only a Caffe solver"),
        ("run", "nowhere/a.onnx", {}, "the folder nowhere does not exist"),
        ("gone", "a.onnx", {}, "gone does not exist"),
        ("run/config.yaml", "a.onnx", {}, "is not a model"),
        ("link.safetensors", "a.onnx", {"best": True}, "Only a run's folder has a best"),
        ("net.prototxt", "a.onnx", {}, "Put its .caffemodel beside it"),
    ],
)
def test_a_refused_conversion_writes_nothing(run, source, out, options, expected):
    Path("link.safetensors").symlink_to(run / "best.safetensors")
    Path("net.prototxt").write_text(PROTOTXT % (10, 8))
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(dn.Refused, match=expected):
        convert(source, out, **options)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_command_converts_and_its_help_shows_every_direction(run, run_ranks):
    Path("a.safetensors").touch()
    run_ranks(1, "-m", "distnet", "convert", "run", "a.safetensors", "--best", "--overwrite")
    holds(open_model("a.safetensors"), run / "best.safetensors")
    shown = run_ranks(1, "-m", "distnet", "convert", "--help").stdout
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    for word in ("hf:REPO", ".onnx", ".prototxt", ".nnp", ".safetensors", "--pytorch", ".yaml"):
        assert word in shown
        assert word in page


@pytest.mark.parametrize(("outputs", "size", "classes"), [(7, 8, 7), (7, 3, 7), (1, 8, 2)])
def test_a_networks_file_stands_for_a_config_with_random_data(outputs, size, classes):
    Path("net.prototxt").write_text(PROTOTXT % (outputs, size))
    config = load_config("net.prototxt")
    data = config.data.build()
    assert (data.shape, data.classes, config.train.batch_size) == ((8, 8, 1), classes, 5)
    assert check("net.prototxt", []).as_dict()["parameters"] == outputs * (size * size + 1)
    with pytest.raises(dn.Refused, match="training needs a config with data"):
        require_data(config)


@pytest.mark.parametrize("size", [12, 16])
@pytest.mark.parametrize("data", [[], ["data.name=synthetic", "data.classes=10"]])
def test_a_network_that_fails_on_another_size_names_the_one_it_was_made_for(run, data, size):
    convert("run", "net.onnx")
    made_for = rf"declares samples of \[1, 8, 8\], and these are \[{size}, {size}, 1\]"
    with pytest.raises(dn.Refused, match=made_for):
        check("net.onnx", [*data, "train.batch_size=1", f"data.shape=[{size}, {size}, 1]"])


def test_a_network_named_in_a_config_trains_and_opens_again():
    Path("nets").mkdir()
    Path("nets/net.prototxt").write_text(PROTOTXT % (10, 8))
    Path("nets/job.yaml").write_text("model: net.prototxt\ndata: digits\ntrain: {epochs: 2}")
    assert dn.train("nets/job.yaml").summary["val_accuracy"] > 0.7
    holds(open_model("runs/job"), "runs/job/model.safetensors")
    with pytest.raises(dn.Refused, match="has no PyTorch state dict"):
        convert("runs/job", "a.safetensors", pytorch=True)
    require_data(load_config("nets/net.prototxt", ["data.name=digits"]))


def test_outputs_that_overflow_are_not_written_as_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dn.train("digits.yaml", ["train.steps=1", "device=cpu", "out=run"])
    np.save("huge.npy", np.full((2, 8, 8, 1), 1e9, np.float32))
    settings = ["device=cpu", "precision=fp16"]
    with pytest.raises(dn.Refused, match=r"output for .*huge.npy\[0\] is not finite"):
        predict(open_model("run"), ["huge.npy"], Form(Path("out.csv")), settings)
    assert not Path("out.csv").exists()
