"""A model that now computes something else is refused, and one that is only reworded is not."""

import sys
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from distnet import nn
from distnet.checkpoint import model_fingerprint
from distnet.checkpoint.loading import open_model
from distnet.checkpoint.model_fingerprint import fingerprint, has_changed
from distnet.config.loading import load_config
from distnet.formats.safetensors import load_model, save_model
from distnet.tools.conversion import convert

NET = """
import numpy as np
from distnet import nn, tensor, functions as F
from neighbour import activation

class Net(nn.Module):
    def __init__(self):
        self.a, self.b = nn.Linear(64, 8), nn.Linear(8, 10)
        self.norm = nn.BatchNorm(8, momentum=0.1)

    def __call__(self, x):
        hidden = activation(self.norm(self.a(F.flatten(x)))) + tensor(np.arange(8.0) / 9)
        return self.b(F.dropout(hidden, 0.5))
"""
NEIGHBOUR = """
from distnet import custom_gradient, functions as F

@custom_gradient
def activation(x):
    return F.relu(x), lambda dy: dy * 0.5
"""
JOB = {"model": "net.py:Net", "data": "digits", "out": "run", "device": "cpu"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("net.py").write_text(NET)
    Path("neighbour.py").write_text(NEIGHBOUR)
    yield
    sys.modules.pop("neighbour", None)


def edit(old, new):
    [path] = [x for x in Path().glob("*.p*") if old in x.read_text()]
    path.write_text(path.read_text().replace(old, new))
    sys.modules.pop("neighbour", None)


def present(name="net.py:Net"):
    section = load_config({**JOB, "model": name}, []).model
    return fingerprint(section.build((8, 8, 1), 10), (8, 8, 1), section.name)


def changed_modes(before, now):
    return [mode for mode in ("evaluation", "training") if has_changed(before, now, mode)]


@pytest.mark.parametrize(
    ("old", "new", "modes"),
    [
        ("class Net(nn.Module):", '# A remark.\nclass Net(nn.Module):\n    """More."""', []),
        ("hidden", "features", []),
        ("F.relu", "F.cos", ["evaluation", "training"]),
        ("/ 9", "/ 7", ["evaluation", "training"]),
        ("hidden, 0.5", "hidden, 0.2", ["training"]),
        ("momentum=0.1", "momentum=0.3", ["training"]),
        ("dy * 0.5", "dy * 2", ["training"]),
    ],
)
def test_an_edit_counts_in_the_modes_whose_result_it_changes(old, new, modes):
    before = present()
    edit(old, new)
    assert changed_modes(before, present()) == modes


def test_a_later_distnet_may_trace_the_same_code_differently(monkeypatch):
    before = present()
    monkeypatch.setattr(model_fingerprint, "own_code", lambda: "later")
    monkeypatch.setattr(dn.functions, "relu", lambda x: dn.functions.maximum(x, 0))
    edit("class Net(nn.Module):", '# A remark.\nclass Net(nn.Module):\n    """More."""')
    assert present()["evaluation"] != before["evaluation"]
    assert changed_modes(before, present()) == []
    edit("F.relu", "F.cos")
    assert changed_modes(before, present()) == ["evaluation", "training"]


@pytest.mark.parametrize("folder", ["modules/site-packages", "."])
def test_libraries_outside_the_environment_are_not_read_as_the_users_code(folder, monkeypatch):
    library = Path(folder, "big_library.py")
    library.parent.mkdir(parents=True, exist_ok=True)
    library.write_text("VERSION = 1")
    if folder == ".":
        # As pip install --target . leaves it, beside the user's files.
        Path("big_library-1.dist-info").mkdir()
        Path("big_library-1.dist-info/RECORD").write_text("big_library.py,sha256=x,11\n")
    monkeypatch.syspath_prepend(library.parent.absolute())
    edit("import numpy as np", "import big_library, numpy as np")
    before = present()["code"]
    library.write_text("VERSION = 2")
    after = present()["code"]
    edit("F.relu", "F.cos")
    edited = present()["code"]
    del sys.modules["big_library"]
    assert before == after != edited


def test_a_networks_file_is_known_by_its_layers():
    Path("net.prototxt").write_text(
        """input: "x" input_shape { dim: [1, 1, 8, 8] }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" param { lr_mult: 1 }
                inner_product_param { num_output: 10 } }
        layer { name: "last" type: "ReLU" bottom: "y" top: "z" }"""
    )
    before = present("net.prototxt")
    edit('"last"', '"renamed"')
    assert changed_modes(before, present("net.prototxt")) == []
    edit("lr_mult: 1", "lr_mult: 10")
    assert changed_modes(before, present("net.prototxt")) == ["training"]
    edit('"ReLU"', '"TanH"')
    assert changed_modes(before, present("net.prototxt")) == ["evaluation", "training"]


def test_a_model_that_takes_one_batch_size_is_known_by_its_code():
    edit("F.flatten(x)", "x.reshape(32, 64)")
    before = present()
    edit("class Net(nn.Module):", "# A remark.\nclass Net(nn.Module):")
    assert changed_modes(before, present()) == []
    edit("F.relu", "F.cos")
    assert changed_modes(before, present()) == ["evaluation", "training"]


def test_commands_refuse_a_changed_model_until_told_to_go_on(capsys):
    dn.train(JOB, ["train.steps=1"])
    edit("class Net", "# Moved and renamed.\nclass Model")
    Path("net.py").rename("moved.py")
    job = JOB | {"model": "moved.py:Model"}
    assert dn.train(job, ["train.steps=1"]).summary["steps"] == 1
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("net.py:Net", "moved.py:Model"))

    edit("hidden, 0.5", "hidden, 0.2")
    open_model("run")
    with pytest.raises(dn.Refused, match=r"(?s)computes something else.*--accept-changes"):
        dn.train(job, ["train.steps=2"])

    edit("F.relu", "F.cos")
    with pytest.raises(dn.Refused, match=r"computes something else.*add --model .*moved\.py:Model"):
        convert("run", "out.safetensors")
    convert("run", "out.safetensors", factory="moved.py:Model")
    assert "since you have named it" in capsys.readouterr().err

    dn.train(job, ["train.steps=2"], accept_changes=True)
    for best in (False, True):
        open_model("run", best=best)


def test_a_model_given_in_python_is_compared_on_resuming():
    def train(activation, steps):
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), activation)
        job = {"data": "digits", "out": "run", "device": "cpu"}
        return dn.train(job, [f"train.steps={steps}"], model=model)

    train(nn.ReLU(), 1)
    with pytest.raises(dn.Refused, match="computes something else"):
        train(nn.Tanh(), 2)
    assert train(nn.ReLU(), 1).summary["steps"] == 1


def test_a_model_saved_without_a_fingerprint_opens():
    dn.train(JOB, ["train.steps=1"])
    arrays, description = load_model(Path("run/model.safetensors"))
    del description["model_fingerprint"]
    save_model(Path("run/model.safetensors"), arrays, description)
    edit("class Net", "# A remark.\nclass Net")
    np.testing.assert_equal(open_model("run").model.state(), arrays)
