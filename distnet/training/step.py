"""One training step as compiled plans: batch, forward, backward, all-reduce and update."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distnet import functions as F
from distnet.backends.device import OutOfMemory, Program
from distnet.comm import at_step
from distnet.comm.programs import load_program
from distnet.core import trees
from distnet.core.buckets import LARGEST_BUCKET_BYTES, sum_over_ranks
from distnet.core.checks import Status
from distnet.core.context import using
from distnet.core.jit import plan_step
from distnet.core.placement import Placement
from distnet.core.tensor import Tensor
from distnet.core.trace import Average, as_one_step
from distnet.core.variable import Variable
from distnet.errors import Failed
from distnet.graph.collectives import Group
from distnet.graph.node import Scope, scoped
from distnet.optim.scaler import nan_unless_finite
from distnet.training.batches import TrainingBatches
from distnet.training.diagnosis import first_fault
from distnet.training.exact import ExactSums
from distnet.training.experiment import Experiment
from distnet.training.forward_backward import forward_backward
from distnet.training.out_of_memory import refusal_for_memory

# So many steps in a row may be skipped for a reason that no smaller loss scale can mend.
MAX_STALLED = 10


class Metrics(NamedTuple):
    """What a step reports. It is the same on every rank."""

    loss: float
    lr: float
    loss_scale: float
    stalled: float
    """How many steps in a row have been skipped for the loss, or with its scale at the floor."""
    failures: float
    """Above 0 from the step on in which the model has failed a check, such as an index's range."""


class TrainingStep:
    """The plans of a step, which is refused if they do not fit in the device's memory.

    Sums are taken over ``ranks``, which by default are the experiment's.
    """

    def __init__(
        self, experiment: Experiment, batches: TrainingBatches, ranks: Group | None = None
    ) -> None:
        self._experiment = experiment
        self._batches = batches
        self.steps_taken = 0
        self.replays: dict[Program, int] = {}
        """The loaded programs, and how often each runs in a step."""

        def planned(experiment: Experiment) -> _Stages:
            return _Stages(experiment, batches, ranks or experiment.ranks)

        try:
            self._stages = planned(experiment)
        except OutOfMemory as error:
            raise refusal_for_memory(experiment, error, planned) from None
        self.plans = [plan for plan, _ in self._stages.plans]

    @property
    def memory_bytes(self) -> int:
        """All that the step keeps on the device. Its plans take turns in one arena."""
        arena_bytes = max(plan.arena_bytes for plan in self.plans)
        buffers = {buffer: size for plan in self.plans for buffer, size in plan.buffers.items()}
        return arena_bytes + sum(buffers.values())

    def load(self) -> None:
        """Compile the plans. All ranks do this together."""
        # The plan with the largest arena goes first, so that the others fit in it.
        by_size = sorted(self.plans, key=lambda plan: -plan.arena_bytes)
        programs = {id(plan): load_program(self._experiment.device, plan) for plan in by_size}
        self.replays = {programs[id(plan)]: count for plan, count in self._stages.plans}

    @property
    def variables(self) -> dict[str, Variable]:
        """The ``number`` of steps that the device has ended, and the last one's ``metrics``."""
        return {"number": self._stages.number, "metrics": self._stages.metrics}

    def resume_at(self, steps_taken: int) -> None:
        """Go on as if ``steps_taken`` steps were over."""
        self.steps_taken = steps_taken
        self._stages.number.assign(steps_taken)

    def run(self) -> None:
        """Start the next step."""
        at_step(self.steps_taken + 1)
        self._batches.ready_for(self.steps_taken)
        for program, count in self.replays.items():
            for _ in range(count):
                program.run()
        self.steps_taken += 1

    def metrics_later(self) -> Callable[[], Metrics]:
        """The function that waits for the metrics of the step that was started last."""
        arrival = self._stages.metrics.storage.on(self._experiment.device).read_later()
        return lambda: Metrics(*arrival().tolist())

    def check(self, number: int, metrics: Metrics, is_last: bool = False) -> None:
        """Raise `Failed` if step ``number`` shows that training cannot go on. All ranks call it."""
        if metrics.failures:
            status = self._stages.status
            with self._experiment.ranks.agreed():
                if error := status.error(noted := status.storage.read()):
                    place = f"layer {status.layer(noted)}" if status.layer(noted) else "the model"
                    raise Failed(f"Training failed in {place}, by step {number}: {error}")
        stalled = round(metrics.stalled)
        if stalled < (min(2, number) if is_last else MAX_STALLED):
            return
        experiment, first = self._experiment, number - stalled + 1
        symptom = f"from step {first} on, every step has been skipped as not finite"
        if experiment.scales_loss and metrics.loss_scale <= experiment.scaler.minimum:
            symptom += f", with the loss scale at its floor of {experiment.scaler.minimum:g}"
        raise Failed(
            f"Training diverged: {symptom}. The loss is {metrics.loss:g} at step {number}.\n"
            f"{first_fault(experiment, self._batches, number - 1)}"
        )


class _Stages:
    """Traces and plans a step. Raises `OutOfMemory` if the device has no room to run it."""

    def __init__(self, experiment: Experiment, batches: TrainingBatches, ranks: Group) -> None:
        self._experiment = experiment
        self._batches = batches
        self._ranks = ranks
        self.number = Variable(0)
        self.metrics = Variable.zeros((len(Metrics._fields),))
        self._stalled = Variable(0.0)
        self._offset = Variable(0)
        self._accumulators: list[Variable] = []
        self._averages: list[Average] = []
        self.status = Status()

        pieces = len(experiment.micro_batches)
        stages = [(self._accumulate, pieces - 1), (self._finish, 1)]
        if experiment.config.train.exact:
            # Apart from the collectives, these are the same plans on any number of ranks.
            stages = [(self._add_group, pieces), (self._join, ranks.size > 1), (self._apply, 1)]
        with experiment.active(), using(training=True, step=self.number):
            self.plans = [(plan_step(stage), int(count)) for stage, count in stages if count]
        needed = max(plan.arena_bytes for plan, _ in self.plans)
        if needed > (free := experiment.device.free_bytes()):
            raise OutOfMemory(needed, free)

    def _accumulate(self) -> None:
        shares = self._next_shares()
        self._accumulators = [Variable.zeros(share.shape, share.dtype.wide) for share in shares]
        for accumulator, share in zip(self._accumulators, shares, strict=True):
            accumulator.assign(accumulator + share)

    def _finish(self) -> None:
        shares = self._shares(self._experiment.micro_batches[-1])
        for index, accumulator in enumerate(self._accumulators):
            shares[index] = (accumulator + shares[index]).astype(shares[index].dtype)
        bucket_bytes, device = self._experiment.config.comm.bucket, self._experiment.device
        totals = sum_over_ranks([x.node for x in shares], self._ranks, bucket_bytes, device)
        self._update(list(map(Tensor.of, totals)))
        for accumulator in self._accumulators:
            accumulator.assign(F.zeros((), accumulator.dtype))

    def _add_group(self) -> None:
        shares, group = self._next_shares(), self._experiment.micro_batches[0]
        self._exact = ExactSums(shares, terms=group.batch_size // group.count)
        self._exact.add(shares)

    def _join(self) -> None:
        # Nothing is left to hide these all-reduces, so they are as few as can be.
        self._exact.join(self._ranks, self._experiment.config.comm.bucket or LARGEST_BUCKET_BYTES)

    def _apply(self) -> None:
        self._update(self._exact.totals())
        self._exact.clear()

    def _next_shares(self) -> list[Tensor]:
        """Those of one micro-batch after another, in a plan that is replayed."""
        placement = self._experiment.micro_batches[0]
        with using(offset=self._offset):
            shares = self._shares(placement)
        self._offset.assign(self._offset + placement.count)
        return shares

    def _shares(self, placement: Placement) -> list[Tensor]:
        with as_one_step() as trace:
            self._sums = forward_backward(self._experiment, self._batches, self.number, placement)
            # The running statistics move once a step, when their shares have been summed.
            self._averages, trace.averages = trace.averages, []
            if trace.checks:
                is_sound = Tensor.of(self.status.record(trace.checks))
                self._sums.scalars["failures"] = F.where(is_sound, 0.0, 1.0)
        return trees.leaves(self._sums)

    def _update(self, totals: list[Tensor]) -> None:
        """End the step. An overflow takes back the update and what the model has assigned."""
        optimizer, scaler = self._experiment.optimizer, self._experiment.scaler
        scalars, statistics, gradients = trees.with_leaves(self._sums, totals)
        with as_one_step() as trace, scoped(Scope("optimizer")):
            with trace.provisional():
                for average in self._averages:
                    trace.move_later(average)
                trace.settle_averages([statistic.node for statistic in statistics])
            loss, failures = scalars["loss"], scalars.get("failures", F.zeros(()))
            gradients = {
                name: gradient.astype(optimizer.parameters[name].dtype)
                for name, gradient in gradients.items()
            }
            if (weight := scalars.get("weight")) is not None:
                # A batch in which nothing counts has a loss of 0.
                inverse = 1 / F.where(weight > 0, weight, 1)
                loss, gradients = trees.map_leaves(lambda x: x * inverse, (loss, gradients))

            scale = Tensor.of(scaler.scale.node)
            checked = [F.where(failures > 0, math.nan, loss), *statistics]
            is_taken = scaler.step(optimizer, gradients, F.concatenate(_flat(checked)))

            may_recover = (scale > scaler.minimum) & (nan_unless_finite(loss) == 0)
            self._stalled.assign(F.where(is_taken | may_recover, 0, self._stalled + 1))
            self.metrics.assign(F.stack([loss, optimizer.rate(), scale, self._stalled, failures]))
            # Waiting for the verdict keeps this from counting a step that is stuck in a collective.
            self.number.assign(F.where(is_taken, self.number + 1, self.number + 1))
            self._offset.assign(0)


def _flat(values: Sequence[Tensor]) -> list[Tensor]:
    return [value.reshape(-1) for value in values]
