"""Configs that would take any amount of time, memory or stack are refused at once."""

import pytest

from distnet.config import load_config
from distnet.config.reader import read_stored_config
from distnet.errors import Refused
from distnet.runs.folder import parse_object

BASE = "model: mlp\ndata: {name: digits}\n"


def doubling(form):
    lines = [f"a{n + 1}: &a{n + 1} " + form.replace("X", f"*a{n}") for n in range(25)]
    return "\n".join(["a0: &a0 {k: 1}", *lines])


CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
HOSTILE = {
    "lists": (doubling("[X, X]"), "aliases repeat"),
    "merges": (doubling("{<<: [X, X]}"), "aliases repeat"),
    "texts": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "aliases repeat"),
    "cycle": ("a: &a [*a]", "inside its own anchor"),
    "merged cycle": ("a: &a {<<: *a}", "inside its own anchor"),
    "brackets": ("a: " + "[" * 10**5 + "]" * 10**5, "nest"),
    "dashes": ("a:\n " + "- " * 10**5, "nested over 32 deep"),
    "chain": (CHAIN, "nested over 32 deep"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_file_an_override_and_a_runs_config_are_held_to_the_limits(refusal, tmp_path, name):
    text, reason = HOSTILE[name]
    assert reason in refusal(BASE, f"train={text}")
    message = refusal(BASE + text)
    assert message.startswith("run.yaml:") and reason in message
    assert read_stored_config(tmp_path / "run.yaml") == {}


def test_ordinary_aliases_and_long_lists_load(load):
    paths = ", ".join(f"a{number}.csv" for number in range(5000))
    config = load(f"model: mlp\ndata: {{path: [{paths}]}}\ntrain: {{epochs: &n 3, seed: *n}}")
    assert (len(config.data.options["path"]), config.train.seed) == (5000, 3)


def test_an_endless_file_a_deep_key_and_a_mapping_that_holds_itself_are_refused(refusal):
    assert "nested over" in refusal(BASE, "train" + ".a" * 5000 + "=1")
    with pytest.raises(Refused, match="larger than"):
        load_config("/dev/zero")
    section = {}
    section["train"] = section
    with pytest.raises(Refused, match="holds itself"):
        load_config(section)


def test_json_of_absurd_depth_counts_as_damaged():
    assert parse_object(b"[" * 10**5) == {}
