"""All that is pinned still holds, and the check tells a break from an addition."""

import pytest

from distnet import functions as F
from distnet import nn
from distnet.cli import app
from distnet.optim import SCHEDULES
from docs.generate.api import MEMBERS
from tests.compatibility import pins
from tests.compatibility.api import api_lines
from tests.compatibility.calls import still_takes
from tests.compatibility.settings import command_lines, config_lines

ADVICE = "These no longer hold. If that is meant, delete their lines from pinned.txt."


def test_nothing_that_is_pinned_has_broken():
    pinned = pins.read(pins.PINNED)
    assert {line.split()[0] for line in pinned} == {"api", "command", "config", "file"}
    broken = pins.broken(pinned, pins.current_lines())
    assert not broken, "\n".join([ADVICE, *broken])


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("f(x, y=1)", "f(x, y=1, z=2, *more, w=3, **others)", True),
        ("f(x, y)", "f(x, y=1)", True),
        ("f(x, /, *, y=1, z=2)", "f(x, z=2, y=1)", True),
        ("f", "f(x)", True),
        ("f(x)", "g(x)", False),
        ("f(x)", "f", False),
        ("f(x, y=1)", "f(x)", False),
        ("f(x, y=1)", "f(x, z=1)", False),
        ("f(x, y=1, z=2)", "f(x, z=2, y=1)", False),
        ("f(x, y=1)", "f(x, z=0, y=1)", False),
        ("f(x, y=1)", "f(x, y=2)", False),
        ("f(x, y=1)", "f(x, y)", False),
        ("f(x, y=1)", "f(x, *, y=1)", False),
        ("f(x)", "f(x, /)", False),
        ("f(x)", "f(x, y)", False),
        ("f(x)", "f(x, *, y)", False),
        ("f(*layers)", "f(name=None, *layers)", False),
        ("f(x, **options)", "f(x)", False),
        ("config train.seed = 0", "config train.seed = 1", False),
        ("file summary.json steps: number", "file summary.json steps: text", False),
    ],
)
def test_a_break_fails_and_an_addition_passes(old, new, holds):
    assert pins.broken({old}, {new, "another"}) == ([] if holds else [old])


def test_the_members_that_are_pinned_are_those_that_the_manual_lists():
    names = (line.partition("(")[0].split(".") for line in api_lines() if " is a " not in line)
    found = {(x[-2], x[-1]) for x in names if len(x) > 2 and x[-2][0].isupper() and x[-1][0] != "_"}
    assert found == {(kind, name) for kind, members in MEMBERS.items() for name in members}


def test_every_pinned_signature_can_be_compared_with_a_later_one():
    for line in pins.read(pins.PINNED):
        if "(" in line:
            assert still_takes(signature := line[line.index("(") :], signature), line


def test_changes_to_the_product_are_found(monkeypatch):
    before = {*api_lines(), *command_lines(), *config_lines()}
    monkeypatch.setattr(F, "relu", lambda x, slope: x)
    monkeypatch.setattr(F, "tanh", lambda x, scale=1: x)
    monkeypatch.delattr(nn.Module, "unfreeze")
    monkeypatch.setattr(app.registered_commands[0], "name", "fit")
    monkeypatch.setitem(SCHEDULES, "constant", lambda steps, *, level: level)
    broken = pins.broken(before, {*api_lines(), *command_lines(), *config_lines()})
    assert "command distnet train --fresh" in broken
    assert [line for line in broken if not line.startswith("command distnet train")] == [
        "api distnet.functions.relu(x)",
        "api distnet.nn.Module.unfreeze(*patterns)",
        "config schedule:constant()",
        "config schedule:constant.warmup = 0.0",
    ]


def test_pinning_only_adds(tmp_path):
    path = tmp_path / "pinned.txt"
    pins.add(path, {"api gone", "api f(x)"})
    assert pins.add(path, {"api f(x, y=1)"}) == ["api f(x, y=1)"]
    assert pins.read(path) == {"api gone", "api f(x)", "api f(x, y=1)"}
