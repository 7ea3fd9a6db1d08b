"""How often ``checkpoint.every: auto`` saves, and which of its many checkpoints are kept."""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple

MIN_SECONDS = 5.0
MAX_SECONDS = 600.0
TRAINING_SHARE = 0.01
STORAGE_SHARE = 0.1
# What a save is taken to move in a second, until one has been measured.
NOMINAL_BYTES_PER_SECOND = 500e6
COSTS_REMEMBERED = 5


class Cost(NamedTuple):
    """The seconds that one save has taken from training, and those it has spent writing."""

    training: float = 0.0
    storage: float = 0.0


class Cadence:
    """The time between saves at which they cost 1% of training and leave storage 90% idle."""

    def __init__(self, nbytes: int) -> None:
        self._guess = Cost(0, nbytes / NOMINAL_BYTES_PER_SECOND)
        self._costs: deque[Cost] = deque(maxlen=COSTS_REMEMBERED)

    def note(self, cost: Cost) -> None:
        self._costs.append(cost)

    @property
    def seconds(self) -> float:
        periods = [
            max(cost.training / TRAINING_SHARE, cost.storage / STORAGE_SHARE)
            for cost in self._costs or [self._guess]
        ]
        return min(max(statistics.median_low(periods), MIN_SECONDS), MAX_SECONDS)


class Milestone(NamedTuple):
    """A checkpoint that frequent saves do not displace, so that a user can go back to it."""

    step: int
    train_seconds: float


def with_milestone(
    milestones: list[Milestone], new: Milestone, keep: int, is_last: bool
) -> list[Milestone]:
    """The checkpoints that saving every ten minutes, and at each stop, would have kept."""
    latest = milestones[-1] if milestones else Milestone(0, 0.0)
    is_due = is_last or new.train_seconds - latest.train_seconds >= MAX_SECONDS
    return [*milestones, new][-keep:] if is_due and new.step != latest.step else milestones
