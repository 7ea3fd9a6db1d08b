"""``draw``, ``check``, ``time``, ``generate`` and ``predict`` on configs and runs of text."""

import pytest

import distnet as dn
from distnet.checkpoint.loading import open_model
from distnet.inference.generation import Prompt, continuation
from distnet.inference.prediction import Form, predict
from distnet.tasks.generation.sampling import Sampling
from distnet.tools import timing
from distnet.tools.drawing import draw
from distnet.tools.inspection import check

SIZES = {"layers": 1, "heads": 1, "width": 16}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("abcde" * 200)
    return {
        "model": {"name": "gpt2", **SIZES},
        "data": {"path": "text.txt", "length": 8, "tokenizer": "characters"},
        "optimizer": {"name": "adamw", "lr": 0.02},
        "train": {"steps": 40, "batch_size": 8},
        "device": "cpu",
        "out": "run",
    }


def test_a_language_model_is_drawn_checked_and_timed(config, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "ROUND_SECONDS", 0.001)
    draw(config, tmp_path / "net.svg")
    assert ">h.0.attn.c_attn<" in (tmp_path / "net.svg").read_text()
    checked = check(config, ["model.lora.rank=1"]).as_text()
    assert "samples of 8 tokens, from a vocabulary of 5" in checked
    assert "of which 256 are trained" in checked
    timed = timing.time_step(config)
    assert timed.tokens_per_s == pytest.approx(8 * timed.samples_per_s)
    assert "tokens/s" in timed.as_text()


def test_a_run_continues_what_it_has_learned_past_its_length(config):
    dn.train(config)
    pieces = continuation(open_model("run"), Prompt("abc"), 22, Sampling(0), 0, ["device=cpu"])
    assert "".join(pieces) == "de" + "abcde" * 4


def test_a_classifier_finds_new_texts_in_the_field_that_it_was_trained_on(config, tmp_path, capsys):
    rows = [f"{n},{letter * (1 + n % 7)},{letter}\n" for n in range(40) for letter in "ab"]
    (tmp_path / "old.csv").write_text("".join(["text,note,label\n", *rows]))
    (tmp_path / "new.csv").write_text("text,note\naaa,bbb\nbb,aa\n")
    data = {"path": "old.csv", "text": "note", "tokenizer": "characters"}
    dn.train(config | {"model": {"name": "bert", **SIZES}, "data": data})
    capsys.readouterr()
    predict(open_model("run"), ["new.csv"], Form(), ["device=cpu"])
    table = capsys.readouterr().out.splitlines()
    assert [row.split(",")[1] for row in table] == ["class", "b", "a"]
