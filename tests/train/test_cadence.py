"""``checkpoint.every: auto`` saves as often as is cheap, and keeps older checkpoints too."""

import time
from pathlib import Path

import pytest

from distnet.checkpoint import cadence
from distnet.checkpoint.cadence import Cadence, Cost, Milestone, with_milestone


@pytest.mark.parametrize(
    ("cost", "seconds"),
    [(Cost(0.001, 0.01), 5), (Cost(0.3, 1), 30), (Cost(0.01, 8), 80), (Cost(60, 60), 600)],
)
def test_saves_take_a_hundredth_of_training_and_a_tenth_of_the_storage(cost, seconds):
    paced = Cadence(nbytes=10**6)
    for noted in (cost, Cost(100, 100), cost):
        paced.note(noted)
    assert paced.seconds == pytest.approx(seconds)


def test_a_large_state_is_not_saved_early_just_to_measure_it():
    assert Cadence(nbytes=10**6).seconds == 5
    assert Cadence(nbytes=10**10).seconds == 200


def test_an_hour_of_frequent_saves_keeps_the_checkpoints_of_every_ten_minutes():
    milestones = []
    for step in range(1, 750):
        milestones = with_milestone(milestones, Milestone(step, 5.0 * step), 3, is_last=False)
    assert [milestone.train_seconds for milestone in milestones] == [2400, 3000, 3600]


def test_the_default_saves_while_it_trains_and_keeps_where_it_stopped(train, monkeypatch):
    monkeypatch.setattr(cadence, "MAX_SECONDS", 100)
    monkeypatch.setattr(Cadence, "seconds", 0.01)
    settings = "checkpoint={keep: 2}", "train.log_every=1"
    train(*settings, "train.steps=2")
    train(*settings, "train.steps=14", callbacks=[lambda line: time.sleep(0.02)])
    saved = sorted(int(path.stem[5:]) for path in Path("run/checkpoints").glob("*.h5"))
    assert len(saved) == 3
    assert saved[0] == 2 and 10 <= saved[1] < saved[2] == 14
