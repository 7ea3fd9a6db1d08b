"""In FP32, any number of ranks and micro-batches ends where one process does."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from tests.train.programs import train_each

pytestmark = pytest.mark.forks

TOLERANCE = 1e-4

# Its augmentation and dropout are on, and a batch is 8 groups of 16.
DIGITS = ("digits.yaml", "train.steps=20")
RESNET = (
    "cifar10-resnet20.yaml",
    "data={name: synthetic, samples: 64, augment: [{crop: {pad: 4}}, flip]}",
    "train.steps=1",
    "train.batch_size=32",
    "train.norm_group=8",
)
RUNS = {
    "digits": DIGITS,
    "small-groups": (*DIGITS, "train.norm_group=4"),
    # Pieces of three groups leave a shorter last piece on every number of ranks.
    "micro-batches": (*DIGITS, "train.norm_group=4", "train.micro_batch=12"),
    "one-group": (*DIGITS, "train.norm_group=batch"),
    "two-groups": (*DIGITS, "train.norm_group=64"),
    "resnet20": RESNET,
    "digits-at-rest": (*DIGITS, "optimizer.lr=0"),
    "resnet20-at-rest": (*RESNET, "optimizer.lr=0"),
    "no-dropout": (*DIGITS, "model.dropout=0"),
    "no-augmentation": (*DIGITS, "data.augment=[]"),
}
RUNS_ON = {
    1: list(RUNS),
    2: ["digits", "micro-batches", "one-group", "resnet20"],
    3: ["digits", "micro-batches", "two-groups", "resnet20"],
    8: ["digits", "micro-batches", "two-groups", "resnet20"],
}
ON_SEVERAL_RANKS = [(ranks, name) for ranks in (2, 3, 8) for name in RUNS_ON[ranks]]

# Starting ranks takes seconds, so one launch for each device and size serves all the tests.
LAUNCHES = {}


class Outcome(NamedTuple):
    summary: dict
    states: list[dict]
    """Each rank's weights and statistics."""


@pytest.fixture
def outcome(run_ranks, device, tmp_path):
    """Gives the `Outcome` of one of `RUNS` on a number of ranks."""

    def read(ranks, name):
        folder = tmp_path / f"{ranks}-{name}"
        states = [dict(np.load(folder / f"rank-{rank}.npz")) for rank in range(ranks)]
        return Outcome(json.loads((folder / "summary.json").read_text()), states)

    def launch_once(ranks, name):
        if (device, ranks) not in LAUNCHES:
            LAUNCHES[device, ranks] = None
            settings = (f"device={device}", "precision=fp32", "comm.share_gpus=true")
            runs = {f"{ranks}-{each}": [*RUNS[each], *settings] for each in RUNS_ON[ranks]}
            run_ranks(ranks, train_each.__file__, json.dumps(runs))
            LAUNCHES[device, ranks] = {each: read(ranks, each) for each in RUNS_ON[ranks]}
        assert LAUNCHES[device, ranks], "the ranks failed in an earlier test"
        return LAUNCHES[device, ranks][name]

    return launch_once


def distances(found, wanted):
    """The relative L2 distance of the weights, and that of the batch-norm statistics."""
    assert found.states[0].keys() == wanted.states[0].keys()
    statistics = [name for name in wanted.states[0] if "running_" in name]
    weights = [name for name in wanted.states[0] if name not in statistics]
    return {
        "weights": distance(found, wanted, weights),
        "statistics": distance(found, wanted, statistics),
    }


def distance(found, wanted, names):
    ours, theirs = (
        np.concatenate([run.states[0][name].ravel() for name in names], dtype=np.float64)
        for run in (found, wanted)
    )
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


@pytest.mark.parametrize(("ranks", "name"), [(1, "micro-batches"), *ON_SEVERAL_RANKS])
def test_a_divided_batch_gives_the_result_of_one_process(outcome, record_property, ranks, name):
    found = outcome(ranks, name)
    wanted = outcome(1, "small-groups" if name == "micro-batches" else name)
    for part, apart in distances(found, wanted).items():
        record_property(part, apart)
        assert apart < TOLERANCE, part
    assert found.summary["world_size"] == ranks
    assert found.summary["val_samples"] == (64 if name == "resnet20" else 364)
    assert found.summary["val_samples"] == wanted.summary["val_samples"]
    assert found.summary["val_loss"] == pytest.approx(wanted.summary["val_loss"], rel=1e-3)


@pytest.mark.parametrize(("ranks", "name"), ON_SEVERAL_RANKS)
def test_all_ranks_end_with_the_same_bits(outcome, ranks, name):
    first, *others = outcome(ranks, name).states
    for state in others:
        assert [key for key in first if state[key].tobytes() != first[key].tobytes()] == []


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("digits", "digits-at-rest"),
        ("resnet20", "resnet20-at-rest"),
        ("digits", "no-dropout"),
        ("digits", "no-augmentation"),
        ("digits", "two-groups"),
    ],
)
def test_a_run_that_differs_is_far_outside_the_tolerance(outcome, record_property, name, other):
    apart = distances(outcome(1, other), outcome(1, name))["weights"]
    record_property("weights", apart)
    assert apart > 20 * TOLERANCE
