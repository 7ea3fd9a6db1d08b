"""An overflow on one rank makes every rank skip that step and lower the loss scale."""

import json

import numpy as np
import pytest

from tests.train.programs import overflowing
from tests.train.programs.overflowing import BACKWARD_OVERFLOW, FORWARD_OVERFLOW

pytestmark = pytest.mark.forks

RANKS = 3
STEPS = 5
SETTINGS = (
    f"train.steps={STEPS}",
    "train.log_every=1",
    "train.loss_scale={initial: 1024}",
    "schedule=constant",
    "comm.share_gpus=true",
)
RUNS = {
    "fp32": ["precision=fp32"],
    "fp16": ["precision=fp16"],
    "adamw-in-micro-batches": ["precision=fp16", "optimizer=adamw", "train.micro_batch=16"],
}

# Starting ranks takes seconds, so one launch for each device serves all the tests.
LAUNCHES = {}


@pytest.fixture(params=RUNS)
def run(request, run_ranks, device, tmp_path):
    """The folder of one of `RUNS`."""
    if device not in LAUNCHES:
        LAUNCHES[device] = None
        runs = {name: [*own, *SETTINGS, f"device={device}"] for name, own in RUNS.items()}
        run_ranks(RANKS, overflowing.__file__, json.dumps(runs))
        LAUNCHES[device] = tmp_path
    assert LAUNCHES[device], "the ranks failed in an earlier test"
    return LAUNCHES[device] / request.param


@pytest.fixture
def histories(run):
    """For each rank, every variable's values before the first step and after each."""
    return [dict(np.load(f"{run}-rank-{rank}.npz")) for rank in range(RANKS)]


def changed_in(step, history):
    return {
        name
        for name, values in history.items()
        if values[step].tobytes() != values[step + 1].tobytes()
    }


def trained_state(history):
    """Weights, statistics and optimizer state, less the step number, which always advances."""
    names = {name for name in history if not name.startswith("scaler.")} - {"optimizer.steps"}
    assert {"model.net.0.weight", "model.net.1.running_var"} <= names
    assert any(name.startswith("optimizer.") for name in names)
    return names


@pytest.mark.parametrize("step", [BACKWARD_OVERFLOW, FORWARD_OVERFLOW], ids=["backward", "forward"])
def test_the_step_leaves_all_state_as_it_was_on_every_rank(histories, step):
    for history in histories:
        assert changed_in(step, history) & trained_state(history) == set()


def test_the_steps_around_it_change_all_state(histories):
    for history in histories:
        for step in set(range(STEPS)) - {BACKWARD_OVERFLOW, FORWARD_OVERFLOW}:
            assert changed_in(step, history) >= trained_state(history)
        assert all(np.isfinite(values).all() for values in history.values())


def test_every_rank_lowers_the_scale_and_stays_in_step(histories):
    for history in histories:
        assert history["scaler.scale"].tolist() == [1024, 1024, 512, 512, 256, 256]
        for name, values in history.items():
            assert values.tobytes() == histories[0][name].tobytes(), name


def test_the_run_finishes_and_reports_the_skipped_steps(run):
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["state"], summary["steps"], summary["skipped_steps"]) == ("finished", STEPS, 2)
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()][:STEPS]
    assert [line["loss_scale"] for line in lines] == [1024, 1024, 512, 512, 256]
    assert [line["loss"] is None for line in lines] == [False, False, False, True, False]
