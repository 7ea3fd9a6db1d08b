"""Fits a PyTorch module and its data to a run, and gives the trained weights back to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from distnet import comm
from distnet.checkpoint.model_fingerprint import torch_code
from distnet.checkpoint.store import Store
from distnet.config import Config
from distnet.config.components import Component
from distnet.config.data_section import PythonSource
from distnet.data import Dataset
from distnet.data.labelled import LabelledData
from distnet.data.loader import DataModule
from distnet.data.python import PythonData
from distnet.data.python.layout import SHORTEST_BUCKET, as_sample
from distnet.data.python.reading import has_length, seeded
from distnet.data.stalls import unless_stalled
from distnet.graph.node import Array
from distnet.nn import Module
from distnet.pytorch.feeding import Feeding, fed, program_of
from distnet.pytorch.importing import imported, is_torch_module
from distnet.pytorch.parts import unsaved_buffers
from distnet.pytorch.program import Program
from distnet.pytorch.storing import KEY, reuse_graphs
from distnet.tasks import model_loss

MAX_LABELS_SHOWN = 8

_earlier_graphs: ContextVar[str | None] = ContextVar("earlier_graphs", default=None)


def with_python_defaults(config: Config, model: Any) -> Config:
    """``config`` with the defaults that its Python samples imply, if it names no task.

    Dicts go to a model that computes its own loss. A PyTorch module that is given as ``model``
    takes a matrix as the data set has it, so its channels need not be known.
    """
    if config.task is not None or (sample := _first_sample(config)) is None:
        return config
    if isinstance(sample, Mapping):
        if config.loss.is_given:
            config.refuse(
                "loss", "Samples that are dicts go to a model that computes its own loss."
            )
        task = Component(model_loss.NAME, {}, model_loss.ModelLoss)
        return config.model_copy(update={"task": task})
    is_imported = is_torch_module(model) or program_of(model) is not None
    options = config.data.options
    if is_imported and options["channels"] is None and _is_sequence_with_label(sample):
        data = replace(config.data, options=options | {"channels": "last"})
        return config.model_copy(update={"data": data})
    return config


@contextmanager
def reusing_graphs(ranks: comm.Communicator, store: Store) -> Iterator[None]:
    """Let the model that is built inside use the graphs in the checkpoint that has been found."""
    text = store.peeked.details.get(KEY) if store.peeked else None
    token = _earlier_graphs.set(ranks.broadcast_object(text))
    try:
        yield
    finally:
        _earlier_graphs.reset(token)


def for_training(config: Config, data: DataModule, model: Any) -> Any:
    """Import a PyTorch module in the form that the task calls. Other models stay as they are.

    Arrays from Python then reach it as the data set gives them, as they would in PyTorch.
    """
    _require_padding(config, data)
    model = imported(model)
    if (program := program_of(model)) is None:
        return model
    program.code = torch_code(program)
    if program.source and (text := _earlier_graphs.get()):
        reuse_graphs(program, text, f"The checkpoint in {config.out}")
    if config.has_own_task:
        return program.root
    if not isinstance(data, LabelledData):
        return fed(program, Feeding("last", "int64"))
    feeding, is_unscaled = _feeding(config, data.dataset, program)
    _require_plain_labels(config, data.dataset)
    if is_unscaled:
        data.dataset = _unscaled(data.dataset)
    return fed(program, feeding)


def require_masked_padding(config: Config, data: DataModule, model: Module) -> None:
    """Refuse a PyTorch module whose own loss would differ from PyTorch's for distnet's padding.

    It has been traced by now, which shows that calling it initialises nothing.
    """
    if not (_has_model_loss(config) and isinstance(data, PythonData)):
        return
    if not ((program := program_of(model)) and program.source):
        return
    from distnet.pytorch.padding import loss_follows_padding

    batches = data.padded_both_ways()
    if batches and loss_follows_padding(program.source.module, model_loss.returned_loss, *batches):
        config.refuse(
            "data",
            f"the loss of {program.name} changes with the padding of its samples. distnet pads a "
            "batch to a power of two, so it would learn something else than in PyTorch. Mask the "
            "padding in the module, or let the collate_fn pad to a fixed length or to a power of "
            f"two from {SHORTEST_BUCKET} up.",
        )


def given_back(model: Module) -> Module:
    """Copy the weights into the PyTorch module behind ``model``, and give the model for a user."""
    if (program := program_of(model)) is None:
        return model
    if program.source:
        program.source.take_weights_of(program.root)
    return program.root


def edited_constants(model: Module, saved: Mapping[str, Any]) -> dict[str, Array]:
    """The non-persistent buffers that the module never changes, but now has other values for."""
    if (program := program_of(model)) is None:
        return {}
    changing = {name for known in program.graphs.values() for x in known for name in x.updates}
    variables = model.variables()
    constants = (unsaved_buffers(model) - changing) & saved.keys()
    values = {
        name: variable.numpy()
        for name, variable in variables.items()
        if name in constants and not variable.memory.is_running_average
    }
    # Tables such as RoPE's are computed, and round differently on another processor.
    return {
        name: value
        for name, value in values.items()
        if not np.allclose(value, np.asarray(saved[name]), rtol=1e-4, atol=1e-6, equal_nan=True)
    }


def _first_sample(config: Config) -> Any:
    """The first sample of a Python data set, or None if it cannot be read without harm."""
    if not isinstance(source := config.data.factory, PythonSource):
        return None
    return unless_stalled(lambda: _first_of(source.parts(0.0)[0], config.train.seed))


def _first_of(train: Any, seed: int) -> Any:
    if isinstance(train, Dataset | Iterator | Mapping):
        return None
    try:
        with seeded(seed):
            return train[0] if has_length(train) else next(iter(train))
    except Exception:
        return None


def _is_sequence_with_label(sample: Any) -> bool:
    is_pair = isinstance(sample, tuple | list) and len(sample) == 2
    return is_pair and getattr(sample[0], "ndim", 0) == 2 and getattr(sample[1], "ndim", 0) < 2


def _feeding(config: Config, dataset: Dataset, program: Program) -> tuple[Feeding, bool]:
    """How the module takes the data, and whether it takes it without normalisation."""
    description, sample = dataset.description, _first_sample(config)
    stored = description.recipe.get("channels")
    if sample is not None and not hasattr(sample[0], "getbands"):
        [array] = as_sample((sample[0],), "the first sample").arrays.values()
        dtype = "float32" if array.dtype.kind == "f" else array.dtype.name
        return Feeding(str(stored), dtype, description.has_masks), True
    axes = len(description.shape)
    channels = "first" if axes > 2 or (axes == 2 and stored == "first") else "last"
    inputs = (x for known in program.graphs.values() for graph in known for x in graph.inputs)
    if program.source or (declared := next(inputs, None)) is None:
        return Feeding(channels, "float32", description.has_masks), False
    # A .pt2 file declares its input, which settles both the type and the place of the channels.
    shape = description.shape
    fitting = {(shape[-1], *shape[:-1]): "first", shape: "last"}
    channels = fitting.get(tuple(declared.shape[1:]), channels) if len(fitting) > 1 else channels
    return Feeding(channels, declared.dtype, description.has_masks), declared.dtype != "float32"


def _require_plain_labels(config: Config, dataset: Dataset) -> None:
    """Refuse Python labels that would not mean what they do to PyTorch's cross-entropy."""
    description, sample = dataset.description, _first_sample(config)
    if sample is None or config.data.options.get("target"):
        return
    values = description.label_values if description.target == "class" else ()
    are_numbers = all(value.removeprefix("-").isdigit() for value in values)
    if are_numbers and list(map(int, values)) != list(range(len(values))):
        config.refuse(
            "data",
            f"the labels are {', '.join(values[:MAX_LABELS_SHOWN])}, and would be numbered anew "
            "from 0. To allow that, set data.target=class. To keep them, as for an ignore_index, "
            "give dicts to a module that returns its own loss, or write a task.",
        )
    label = np.asarray(sample[1]) if description.target == "number" else np.zeros(0)
    if label.size > 1 and label.min() >= 0 and np.isclose(label.sum(), 1):
        config.refuse(
            "data",
            "the labels look like probabilities, and would be learned as a regression. To allow "
            "that, set data.target=number. For cross-entropy on soft labels, give dicts to a "
            "module that returns its own loss, or write a task.",
        )


def _unscaled(dataset: Dataset) -> Dataset:
    old = dataset.description
    new = replace(
        old,
        mean=np.zeros_like(old.mean),
        std=np.ones_like(old.std),
        target_mean=(0.0,) * len(old.target_mean),
        target_std=(1.0,) * len(old.target_std),
    )
    return replace(dataset, description=new)


def _has_model_loss(config: Config) -> bool:
    return config.task is not None and config.task.name == model_loss.NAME


def _require_padding(config: Config, data: DataModule) -> None:
    """Refuse unpadded samples for a model's own loss, which would learn zeros as class 0."""
    recipe = data.description.recipe
    if _has_model_loss(config) and recipe.get("ragged") and not recipe.get("collated"):
        config.refuse(
            "data",
            f"the samples differ in the length of {', '.join(recipe['ragged'])}, and only you know "
            "how the model wants them padded. Give a DataLoader whose collate_fn pads them.",
        )
