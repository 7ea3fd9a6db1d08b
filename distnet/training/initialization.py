"""The first values of a model's variables that do not follow from the seed."""

from __future__ import annotations

from distnet.core.storage import Storage
from distnet.core.tensor import Tensor
from distnet.graph.dtypes import as_dtype
from distnet.training.experiment import Experiment


def calibrate(experiment: Experiment) -> None:
    """Show the first training samples to a model that asks for them and has loaded no weights."""
    section, hook = experiment.config.model, getattr(experiment.model, "calibrate", None)
    if hook and not (section and section.weights):
        inputs = experiment.data.first_inputs(experiment.readers)
        # Unlike `tensor`, this makes no copy.
        hook(Tensor(Storage(inputs.shape, as_dtype(inputs.dtype), inputs).node()))


def share_given_values(experiment: Experiment) -> None:
    """Values that do not follow from the seed may differ among ranks, so all take rank 0's."""
    if experiment.ranks.size == 1:
        return
    variables = list(experiment.model.variables().values())
    are_given = experiment.ranks.all_reduce([x.storage.is_made for x in variables], "max")
    for variable, is_given in zip(variables, are_given, strict=True):
        if is_given:
            variable.assign(experiment.ranks.broadcast(variable.numpy()))
