"""Language models, chats and text classifiers in the trainer, against transformers."""

import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

import distnet as dn
from distnet import nn
from distnet.config import load_config
from distnet.data.text import Tokenizer
from distnet.formats.safetensors import load_model
from distnet.inference.scoring import assess
from tests.huggingface.small import make

pytestmark = pytest.mark.forks

WORDS = ["red", "green", "blue", "cat", "dog", "runs", "sits"]
TINY = {"layers": 1, "heads": 2, "width": 16}
ONE_STEP = {"optimizer": {"name": "sgd", "lr": 1.0, "momentum": 0}, "schedule": "constant"}


def sentence(seed, most=4):
    draw = random.Random(seed)
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def metrics_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def assert_same_weights(run, other, tolerance=1e-5):
    ours, theirs = (load_model(Path(x, "model.safetensors"))[0] for x in (run, other))
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], 0, tolerance, err_msg=name)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    make("llama3").save_pretrained(folder)
    Tokenizer.bytes().save(folder)
    return folder


def chat_config(model, chats=12, **train):
    records = [{"prompt": sentence(n, 1), "completion": sentence(-n, 2)} for n in range(chats)]
    data = {"path": write_lines("chats.jsonl", records), "val": 0, "length": 64}
    train = {"steps": 1, "log_every": 1, "batch_size": 3} | train
    return {"model": model, "data": data, **ONE_STEP, "train": train, "precision": "fp32"}


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_packed_and_unpacked_chats_give_the_same_loss_and_gradients(device, name):
    config = chat_config({"name": name, **TINY}) | {"device": device}
    config["data"]["length"] = 256
    rows = load_config(config).data.read_text().train_samples
    assert rows < 6
    dn.train(config, [f"train.batch_size={rows}", "out=packed"])
    dn.train(config, ["train.batch_size=12", "data.pack=false", "out=plain"])
    assert metrics_of("packed")[0]["loss"] == pytest.approx(metrics_of("plain")[0]["loss"], 1e-5)
    assert_same_weights("packed", "plain")


def test_ranks_and_micro_batches_change_nothing_even_with_dropout(run_ranks):
    config = chat_config({"name": "gpt2", **TINY, "dropout": 0.2}, 40, steps=3, batch_size=7)
    config["data"] |= {"length": 128, "val": 0.25}
    Path("job.yaml").write_text(yaml.safe_dump(config | {"device": "cpu"}))
    dn.train("job.yaml", ["out=one"])
    run_ranks(3, "-m", "distnet", "train", "job.yaml", "train.micro_batch=2", "out=three")
    for own, other in zip(metrics_of("one"), metrics_of("three"), strict=True):
        key = "loss" if "loss" in own else "val_loss"
        assert own[key] == pytest.approx(other[key], 1e-5)
    assert_same_weights("one", "three")


def test_eval_scores_every_token_but_the_first_as_transformers_does(llama):
    torch = pytest.importorskip("torch")
    text = "\n".join(map(sentence, range(30)))
    Path("text.txt").write_text(text)
    scores = assess(str(llama), ["data.path=text.txt", "data.length=24", "precision=fp32"]).scores

    model, tokens, total = make("llama3"), torch.tensor(Tokenizer.bytes().encode(text)), 0
    for start in range(0, len(tokens) - 1, 24):
        window = tokens[start : start + 25]
        logits = model(window[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    assert scores["val_tokens"] == len(tokens) - 1
    assert scores["val_loss"] == pytest.approx(total / (len(tokens) - 1), 1e-5)
    assert scores["val_perplexity"] == pytest.approx(np.exp(scores["val_loss"]))


def test_lora_keeps_the_base_out_of_every_file_and_resumes_to_the_same_bits(device, llama):
    base = shutil.copytree(llama, "base")
    config = chat_config({"name": base, "lora": {"rank": 2}}, steps=4)
    config |= {"device": device, "precision": "auto", "engine": {"deterministic": True}}
    config["data"]["val"] = 0.25
    whole = dn.train(config, ["out=whole"])
    assert whole.summary["precision"] == ("bf16" if device == "cuda" else "fp32")
    dn.train(config, ["train.steps=2", "out=halves"])
    dn.train(config, ["out=halves"])
    assert_same_weights("whole", "halves", tolerance=0)

    names = list(load_model("whole/model.safetensors")[0])
    assert names and all("lora_" in name for name in names)
    assert list(load_model("whole/best.safetensors")[0]) == names
    with h5py.File(next(Path("whole/checkpoints").glob("*.h5"))) as checkpoint:
        assert sorted(checkpoint["model"]) == sorted(names)
    scores = assess("whole", [f"device={device}"]).scores
    assert scores["val_loss"] == pytest.approx(whole.summary["val_loss"], 1e-3)

    other = make("llama3")
    other.model.norm.weight.data += 1
    other.save_pretrained(base)
    with pytest.raises(dn.Refused, match="frozen weights"):
        dn.train(config, ["train.steps=6", "out=whole"])


def test_a_text_classifier_learns_and_gives_the_scores_of_any_classifier(device):
    texts = sorted({sentence(n, 6) for n in range(300)})
    records = [{"text": x, "label": "pet" if x.startswith(("cat", "dog")) else "no"} for x in texts]
    config = {
        "model": {"name": "bert", **TINY, "dropout": 0},
        "data": {"path": write_lines("texts.jsonl", records), "tokenizer": "characters"},
        "optimizer": {"name": "adamw", "lr": 0.01},
        "train": {"epochs": 12, "batch_size": 16, "micro_batch": 7, "eval_every": None},
        "device": device,
    }
    summary = dn.train(config, ["out=run"]).summary
    assert summary["val_accuracy"] == summary["val_auroc"] == 1
    found = assess("run", [f"device={device}"])
    assert found.class_names == ("no", "pet")
    assert np.trace(found.confusion) == summary["val_samples"]


class Bigram(nn.Module):
    def __init__(self, vocabulary):
        self.table = nn.Embedding(vocabulary, vocabulary)

    def __call__(self, tokens):
        return self.table(tokens)


def test_a_model_of_ones_own_trains_on_text_and_the_run_has_samples():
    Path("text.txt").write_text("abc" * 400)
    data = {"path": "text.txt", "length": 8, "tokenizer": "characters"}
    config = {"data": data, **ONE_STEP, "train": {"steps": 200, "batch_size": 4}, "out": "run"}
    config["optimizer"] = {"name": "sgd", "lr": 10}
    assert dn.train(config, model=Bigram(3)).summary["val_perplexity"] < 1.01
    for sample in json.loads(Path("run/evaluation.json").read_text())["text_samples"]:
        assert sample["prompt"] + sample["text"] in "abc" * 100 and sample["text"]
    line = metrics_of("run")[0]
    assert line["tokens_per_s"] == pytest.approx(8 * line["samples_per_s"], abs=1)


def test_a_model_that_cannot_keep_packed_chats_apart_is_refused():
    config = chat_config(None) | {"out": "run"}
    with pytest.raises(dn.Refused, match=r"argument documents.*data\.pack=false"):
        dn.train(config, ["data.length=128"], model=Bigram(300))


def test_a_tokenizer_larger_than_the_embedding_is_refused(llama):
    small, model = shutil.copytree(llama, Path("small").absolute()), make("llama3")
    model.resize_token_embeddings(100, mean_resizing=False)
    model.save_pretrained(small)
    with pytest.raises(dn.Refused, match=r"25\d.*100|100.*25\d"):
        dn.train(chat_config({"name": str(small)}))
