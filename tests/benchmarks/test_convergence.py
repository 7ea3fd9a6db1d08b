"""The convergence benchmark gives PyTorch the same weights, batches and recipe as distnet."""

import pytest

import distnet as dn
from benchmarks import harness

pytest.importorskip("torch")
pytest.importorskip("transformers")

from benchmarks import convergence, twins


def test_a_twin_in_transformers_has_the_same_losses(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text(" ".join(map(str, range(1000))))
    settings = [str(harness.ROOT / "configs" / "gpt2.yaml"), *convergence.SMALL_DECODER]
    settings += [f"data.path={text}", "data.tokenizer=bytes", "model.vocabulary=null", "device=cpu"]
    settings += ["train.steps=5", "train.batch_size=2", "schedule.warmup=2", "train.log_every=1"]
    settings += ["train.micro_batch=null", f"out={tmp_path / 'run'}"]
    lines = []
    dn.train(settings[0], settings[1:], callbacks=[lines.append])

    with convergence.prepared(settings) as experiment:
        losses = twins.train_twin(twins.decoder_twin(experiment.model, "cpu"), experiment, "cpu")
    assert losses == pytest.approx([line["loss"] for line in lines if "loss" in line], rel=1e-4)
