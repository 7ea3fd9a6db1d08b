"""Freezing, the moving average and the optimizers, as a config asks for them."""

import json
import shutil

import numpy as np
import pytest

import distnet as dn
from distnet.config import load_config
from distnet.formats.checkpoint import read_checkpoint
from distnet.formats.safetensors import load_model
from tests.train.conftest import SMALL
from tests.train.programs import train_each

pytestmark = pytest.mark.forks

AVERAGED = "optimizer.average=0.8"


def test_frozen_parts_and_their_statistics_stay_as_they_start(train):
    result = train("model.freeze=[0, 1]")
    fresh = dn.models.convnet((8, 8, 1), 10, widths=[8])
    fresh.reseed(0)
    before, after = fresh.state(), result.model.state()
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert changed == list(result.model.parameters()) == ["6.weight", "6.bias"]
    assert load_config(result.out / "config.yaml").model.freeze == ("0", "1")
    assert "freeze" not in load_model(result.out / "model.safetensors")[1]["model"]
    with pytest.raises(dn.Refused, match=r"model.freeze: \["):
        train()


@pytest.mark.parametrize(
    ("patterns", "message"),
    [("['*.wieght']", r"model.freeze: \*.wieght matches no variable"), ("'*'", "no parameter")],
)
def test_freezing_nothing_or_everything_is_refused(train, patterns, message):
    with pytest.raises(dn.Refused, match=message):
        train(f"model.freeze={patterns}")


def test_the_average_is_evaluated_and_saved_while_the_checkpoint_goes_on(train, tmp_path):
    result = train(AVERAGED, "train.steps=11", "checkpoint.every=1", "checkpoint.keep=11")
    paths = sorted((tmp_path / "run" / "checkpoints").glob("*.h5"))
    states = [read_checkpoint(path).arrays["model"] for path in paths]
    expected = states[0]
    for state in states[1:]:
        expected = {name: 0.8 * expected[name] + 0.2 * state[name] for name in state}
    saved = [load_model(path)[0] for path in (tmp_path / "run").glob("*.safetensors")]
    assert (len(states), len(saved)) == (11, 2)
    for state in [result.model.state(), *saved]:
        for name, value in expected.items():
            np.testing.assert_allclose(state[name], value, atol=1e-6)

    digits = dn.data.SOURCES["digits"]()
    logits = result.model(dn.tensor((digits.val.inputs - digits.mean) / digits.std))
    loss = load_config(SMALL[0]).loss.build(logits, digits.val.labels).mean()
    assert result.summary["val_loss"] == pytest.approx(loss.item(), rel=1e-5)

    longer = train(AVERAGED, "train.steps=14").model.state()
    shutil.rmtree(tmp_path / "run")
    np.testing.assert_equal(longer, train(AVERAGED, "train.steps=14").model.state())


@pytest.mark.parametrize("name", dn.optim.OPTIMIZERS)
def test_every_optimizer_takes_the_shared_options_from_a_config(name):
    options = {"name": name, "clip_norm": 2, "clip_value": 1, "average": 0.5}
    config = load_config({"model": "mlp", "data": "digits", "optimizer": options})
    optimizer = config.optimizer.build({"weight": dn.Parameter([1.0])}, None)
    assert (optimizer.clip_norm, optimizer.clip_value) == (2, 1)
    assert "average.weight" in optimizer.variables()
    with pytest.raises(dn.Refused, match=r"optimizer.clip_norm should be greater than 0"):
        load_config(SMALL[0], [f"optimizer={name}", "optimizer.clip_norm=0"])


def test_three_ranks_with_micro_batches_end_where_one_process_does(run_ranks, train, tmp_path):
    shared = ["train.steps=5", "train.norm_group=8", AVERAGED]
    weighting = [f"loss.class_weights={list(range(10))}", "loss.ignore_label=7"]
    runs = {
        "lars": ["optimizer={name: lars, trust: 0.2, clip_value: 0.02}", *shared, *weighting],
        "lamb": ["optimizer={name: lamb, lr: 0.02, eps: 0.01, clip_norm: 0.1}", *shared],
    }
    divided = {name: [*SMALL, *runs[name], "train.micro_batch=24"] for name in runs}
    run_ranks(3, train_each.__file__, json.dumps(divided))
    for name, overrides in runs.items():
        alone = train(*overrides, f"out={name}-alone")
        first, *others = (dict(np.load(tmp_path / name / f"rank-{n}.npz")) for n in range(3))
        np.testing.assert_equal(others, [first, first])
        for key, value in alone.model.state().items():
            np.testing.assert_allclose(first[key], value, atol=1e-5, err_msg=f"{name}: {key}")
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        assert summary["val_loss"] == pytest.approx(alone.summary["val_loss"], rel=1e-4)
