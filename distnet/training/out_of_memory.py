"""Finds a micro-batch that fits, for a step that is too large for the device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from distnet.backends.device import OutOfMemory
from distnet.core.placement import Placement
from distnet.errors import Refused
from distnet.training.experiment import Experiment

# Memory is not quite in proportion to the samples, and others may want some too.
CAUTION = 0.85
# An allocation that fails midway finds little left, however near the whole came to fitting.
MIN_SHARE = 0.25


def refusal_for_memory(
    experiment: Experiment, error: OutOfMemory, plan: Callable[[Experiment], object]
) -> Refused:
    """Names settings with which ``plan`` has succeeded in a trial."""
    held = experiment.micro_batches[0]
    problem = f"A step with {held.count} samples at once does not fit. {error}"
    size, group_size = held.count, held.group_size
    while size > 1:
        share = max(MIN_SHARE, min(1, error.free / error.needed))
        size = max(1, int(size * CAUTION * share))
        if size < group_size:
            group_size = max(n for n in range(1, size + 1) if held.batch_size % n == 0)
        size -= size % group_size
        placement = Placement.of(experiment.ranks, held.batch_size, group_size)
        try:
            plan(replace(experiment, micro_batches=placement.micro_batches(size)))
        except OutOfMemory as smaller:
            error = smaller
            continue
        advice = f"Set train.micro_batch={size}, which fits"
        if group_size == held.group_size:
            return Refused(f"{problem} {advice} and trains the same model.")
        return Refused(f"{problem} {advice} with train.norm_group={group_size}.")
    return Refused(f"{problem} Not even one sample fits: use a smaller model or smaller inputs.")
