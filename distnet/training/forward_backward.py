"""Forward and backward on one micro-batch, which give its terms of a step's sums."""

from __future__ import annotations

from typing import NamedTuple

from distnet.core.checks import unchecked
from distnet.core.context import PRECISIONS, using
from distnet.core.grad import as_sent, value_and_grad
from distnet.core.placement import Placement
from distnet.core.tensor import Tensor
from distnet.core.trace import as_one_step
from distnet.data.augment import Batch
from distnet.graph.node import Scope, scoped
from distnet.tasks.ignoring import by_class_number
from distnet.tasks.targets import checked_outputs, is_weighted, losses_of, weights_of
from distnet.training.batches import TrainingBatches
from distnet.training.experiment import Experiment


class Sums(NamedTuple):
    """What a step adds up over micro-batches and ranks, in all-reduce order and types."""

    scalars: dict[str, Tensor]
    """``loss``, and for a weighted loss the ``weight`` that divides it and the gradients."""
    statistics: list[Tensor]
    """The batch's value of each running average, such as a batch norm's mean."""
    gradients: dict[str, Tensor]


def forward_backward(
    experiment: Experiment, batches: TrainingBatches, step: Tensor, placement: Placement
) -> Sums:
    """Run forward and backward on the samples of ``placement``."""
    config = experiment.config
    description = experiment.dataset.description
    chosen = by_class_number(config.loss, description)
    # Dividing by the most that a batch can weigh keeps each sum over ranks in FP16's range.
    largest = config.train.batch_size * (max(chosen.options.get("class_weights") or [1]) or 1)

    def loss_of(batch: Batch) -> Tensor:
        outputs = checked_outputs(experiment.model, batch.inputs, description)
        with scoped(Scope("loss")):
            first, *others = [
                share * losses_of(chosen, outputs, labels, description)
                for share, labels in batch.mixed
            ] or [losses_of(chosen, outputs, batch.labels, description)]
            return sum(others, first).sum() * (1 / largest)

    parameters = experiment.optimizer.parameters
    with as_one_step() as trace, using(placement=placement):
        with unchecked():
            batch = batches.take(step, placement)
        loss, found = value_and_grad(loss_of, parameters, experiment.scaler.scale)(batch)

    scalars = {"loss": loss}
    if is_weighted(chosen):
        with scoped(Scope("loss")):
            scalars["weight"] = weights_of(chosen, batch.labels).sum() * (1 / largest)
    dtype = None if config.train.exact else PRECISIONS.get(config.comm.dtype)
    statistics = [Tensor.of(average.share) for average in trace.averages]
    gradients = {name: Tensor.of(as_sent(found[name].node, dtype)) for name in reversed(found)}
    return Sums(scalars, statistics, gradients)
