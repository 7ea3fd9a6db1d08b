"""What some samples add to a step's sums: the loss, the running statistics and the gradients."""

from __future__ import annotations

from distnet import functions as F
from distnet.data.augment import Batch
from distnet.graph.node import Scope, scoped
from distnet.tensor.context import PRECISIONS, using
from distnet.tensor.grad import as_sent, value_and_grad
from distnet.tensor.placement import Placement
from distnet.tensor.tensor import Tensor
from distnet.tensor.trace import as_one_step
from distnet.train.batches import TrainingBatches
from distnet.train.config.components import Component
from distnet.train.experiment import Experiment
from distnet.train.targets import (
    by_class_number,
    checked_outputs,
    is_weighted,
    losses_of,
    weights_of,
)


def shares_of(
    experiment: Experiment, batches: TrainingBatches, step: Tensor, placement: Placement
) -> list[Tensor]:
    """They are in the order in which they become ready, and in the types in which they travel."""
    config = experiment.config
    description = experiment.dataset.description
    chosen = by_class_number(config.loss, description)

    def loss_of(batch: Batch) -> Tensor:
        outputs = checked_outputs(experiment.model, batch.inputs, description)
        # With each sample's weight final, no sum over ranks is larger than one process's.
        with scoped(Scope("loss")):
            first, *others = [
                share * losses_of(chosen, outputs, labels, description)
                for share, labels in batch.mixed
            ] or [losses_of(chosen, outputs, batch.labels, description)]
            return sum(others, first).sum() * _inverse_weight(experiment, chosen, batches, step)

    parameters = experiment.optimizer.parameters
    with as_one_step() as trace, using(placement=placement):
        batch = batches.take(step, placement)
        loss, found = value_and_grad(loss_of, parameters, experiment.scaler.scale)(batch)
    dtype = None if config.train.exact else PRECISIONS.get(config.comm.dtype)
    statistics = [average.share for average in trace.averages]
    gradients = [as_sent(gradient.node, dtype) for gradient in reversed(found.values())]
    return [loss, *map(Tensor.of, statistics + gradients)]


def _inverse_weight(
    experiment: Experiment, loss: Component, batches: TrainingBatches, step: Tensor
) -> Tensor | float:
    """One over the weight of the global batch. Every rank has all classes, so none is asked."""
    description, batch_size = experiment.dataset.description, experiment.config.train.batch_size
    if description.target != "class" or not is_weighted(loss):
        return 1 / batch_size
    weight = weights_of(loss, batches.all_labels(step, batch_size), description).sum()
    # A batch in which nothing counts has a loss of 0.
    return 1 / F.where(weight > 0, weight, 1)
