"""A factory's signature is the schema of its section."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
from annotated_types import Ge

from distnet.config import load_config
from distnet.optim import OPTIMIZERS

MINIMAL = "model: mlp\ndata: digits\n"

NET = """
from __future__ import annotations

def make_model(classes, width: int = 4, *, act=max, rate=0.5):
    return {"classes": classes, "width": width, "act": act, "rate": rate}

def anything(**options):
    return options

class Net:
    def __init__(self, shape: NotImported):
        self.shape = shape
"""


@dataclass(frozen=True)
class Group:
    match: str
    scale: Annotated[float, Ge(0)] = 1.0


def custom(
    first,
    *,
    rate: float,
    mode: Literal["fast", "slow"] = "fast",
    groups: tuple[Group, ...] = (),
    state: Path | None = None,
):
    return first, rate, mode, groups, state


@pytest.fixture(autouse=True)
def factories(monkeypatch, tmp_path):
    monkeypatch.setitem(OPTIMIZERS, "custom", custom)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "net.py").write_text(NET)


def test_build_passes_typed_options_and_defaults(load):
    config = load(MINIMAL + "optimizer: {name: custom, rate: 1, groups: [{Match: bias}]}")
    assert config.optimizer.build("first") == ("first", 1.0, "fast", (Group("bias"),), None)
    assert load(config.as_yaml()) == config


def test_the_data_section_builds_its_data_set(load):
    data = load("model: mlp\ndata: {name: synthetic, shape: [5, 2], classes: 3}").data.build()
    assert (data.shape, data.classes) == ((5, 2), 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "run.yaml:3: optimizer.rate is required."),
        ("first: 1", "run.yaml:5: optimizer.first is not a setting."),
        ("rate: 1\n  mode: fsat", "run.yaml:6: optimizer.mode cannot be fsat. Did you mean fast?"),
        ("rate: 1\n  groups:\n  - scale: 2", "run.yaml:7: optimizer.groups.0.match is required."),
        ("rate: 1\n  groups:\n  - match: a\n    scale: -1", "run.yaml:8: optimizer.groups.0.scale"),
        ("rate: 1\n  groups:\n  - mach: a", "run.yaml:7: optimizer.groups.0.mach is not a setting"),
    ],
)
def test_options_are_checked_at_any_depth(refusal, options, expected):
    assert refusal(f"{MINIMAL}optimizer:\n  name: custom\n  {options}").startswith(expected)


def test_paths_are_relative_to_where_they_were_written_except_out(tmp_path, monkeypatch):
    path = tmp_path / "run.yaml"
    path.write_text(
        "model: net.py:anything\ndata: digits\noptimizer: {name: custom, rate: 1, state: a}\nout: b"
    )
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    config = load_config(path)
    assert config.model.name == f"{tmp_path / 'net.py'}:anything"
    assert config.optimizer.options["state"] == tmp_path / "a"
    assert config.out == Path("b")
    overridden = load_config(path, ["optimizer.state=a"])
    assert overridden.optimizer.options["state"] == tmp_path / "work" / "a"


def test_a_users_factory_gets_the_shape_and_classes_if_it_takes_them(load):
    config = load("model: {name: net.py:make_model, rate: 1e-3}\ndata: digits")
    assert config.model.build((8, 1), 10) == {"classes": 10, "width": 4, "act": max, "rate": 0.001}
    assert load(config.as_yaml()) == config
    assert load(MINIMAL, "model.name=net.py:Net").model.build((8, 1), 10).shape == (8, 1)
    assert load(MINIMAL, "model=net.py:anything", "model.N=3").model.build((8, 1), 10) == {"N": 3}


def test_a_users_file_can_import_its_neighbours(load, tmp_path):
    (tmp_path / "neighbour_of_net.py").write_text("def make(): return 'made'")
    (tmp_path / "net.py").write_text("from neighbour_of_net import make")
    assert load(MINIMAL, "model=net.py:make").model.build((1,), 2) == "made"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("net.py", "should name a file and a factory"),
        ("other.py:make_model", "other.py does not exist."),
        ("net.py:make_modle", "Did you mean make_model?"),
        ("{name: net.py:make_model, widht: 3}", "Did you mean width?"),
        ("{name: net.py:make_model, width: wide}", "model.width should be a whole number"),
        ("broken.py:make", "ZeroDivisionError: division by zero (broken.py, line 2)"),
    ],
)
def test_a_users_factory_that_cannot_be_used_is_refused(refusal, tmp_path, model, expected):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    message = refusal(f"model: {model}\ndata: digits")
    assert message.startswith("run.yaml:1: ")
    assert expected in message
