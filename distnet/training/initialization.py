"""The first values of a model's variables that do not follow from the seed."""

from __future__ import annotations

import functools
import math

import numpy as np

from distnet.core.storage import Storage
from distnet.core.tensor import Tensor
from distnet.data.loader import parts_of, window_shapes
from distnet.data.patches import read_patch
from distnet.data.samples import ArraySamples
from distnet.graph.dtypes import DType
from distnet.graph.node import Array
from distnet.training.experiment import Experiment

CALIBRATION_SAMPLES = 5000
CALIBRATION_VALUES = 2**26


def calibrate(experiment: Experiment) -> None:
    """Show the first training samples to a model that asks for them and has loaded no weights."""
    section, hook = experiment.config.model, getattr(experiment.model, "calibrate", None)
    if hook and not (section and section.weights):
        dataset = experiment.dataset
        inputs = (_first_inputs(experiment) - dataset.mean) / dataset.std
        hook(Tensor(Storage(inputs.shape, DType.float32, inputs).node()))


def _first_inputs(experiment: Experiment) -> Array:
    description, parts = experiment.dataset.description, parts_of(experiment.dataset.train)
    samples, shape = parts[0], window_shapes(parts, description)[0]
    count = min(len(samples), CALIBRATION_SAMPLES, math.ceil(CALIBRATION_VALUES / math.prod(shape)))
    if isinstance(samples, ArraySamples) and not description.patch:
        return samples.array[:count]
    inputs, corner = np.empty((count, *shape), samples.dtype), (0,) * len(shape[:-1])
    read = functools.partial(read_patch, samples, fill=description.mean)
    experiment.readers.run([functools.partial(read, x, corner, inputs[x]) for x in range(count)])
    return inputs


def share_given_values(experiment: Experiment) -> None:
    """Values that do not follow from the seed may differ among ranks, so all take rank 0's."""
    if experiment.ranks.size == 1:
        return
    variables = list(experiment.model.variables().values())
    are_given = experiment.ranks.all_reduce([x.storage.is_made for x in variables], "max")
    for variable, is_given in zip(variables, are_given, strict=True):
        if is_given:
            variable.assign(experiment.ranks.broadcast(variable.numpy()))
