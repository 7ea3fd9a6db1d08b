"""Turns a config into the objects that it describes, or refuses it on all ranks alike."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from distnet import comm
from distnet.backends.cuda.discovery import ask_for_decoding_queues
from distnet.backends.device import Device, Settings
from distnet.checkpoint.model_fingerprint import Fingerprint, fingerprint, task_fingerprint
from distnet.checkpoint.model_name import model_name
from distnet.checkpoint.normalization import normalized_for
from distnet.checkpoint.pretrained import base_fingerprint, match_colours
from distnet.checkpoint.state import State, state_of
from distnet.comm.lifetime import set_timeout
from distnet.config import Config, load_config
from distnet.config.loading import Source
from distnet.core import devices
from distnet.core.context import PRECISIONS, using
from distnet.core.placement import Placement
from distnet.core.variable import Variable
from distnet.data import Dataset
from distnet.data.history import History
from distnet.data.labelled import LabelledData
from distnet.data.loader import DataModule, Loader, Shard
from distnet.data.python import PythonData
from distnet.data.reading import Readers
from distnet.data.samples import as_samples
from distnet.errors import Refused
from distnet.graph.dtypes import DType
from distnet.graph.node import ShapeError
from distnet.graph.sharding import Sharding
from distnet.nn import Module, lora
from distnet.tasks.task import Task
from distnet.training.batching import Batching
from distnet.training.data_setup import data_module, read_data
from distnet.training.model_setup import (
    build_model,
    choose_trained,
    load_weights,
    users_line,
    with_vocabulary,
)
from distnet.training.precision import precision_for
from distnet.training.rank_consistency import require_uniform
from distnet.training.resolve_defaults import fits_on
from distnet.training.strategy import Strategy, recomputed_layers, shard
from distnet.training.task_setup import TaskGraph, task_for, with_best_by, with_default_loss
from distnet.training.torch_setup import require_masked_padding, with_python_defaults
from distnet.training.turns import Turn, turns_for

if TYPE_CHECKING:
    from distnet.data.text.module import TextData


@dataclass(frozen=True)
class Experiment:
    """A run's model, data, task and optimizers, before anything is compiled or on the device."""

    config: Config
    ranks: comm.Communicator
    device: Device
    precision: DType
    data: DataModule
    trained_on: Mapping[str, Any]
    """The data's fingerprint and the record of its split, as checkpoints and models store them."""
    readers: Readers
    steps_per_epoch: int
    """For an iterable data set, which has no epochs, all steps of the run."""
    total_steps: int
    model: Module
    model_name: str
    """The model's name in checkpoints, which does not depend on the folder of its file."""
    model_fingerprint: Fingerprint
    base_fingerprint: str | None
    """The fingerprint of the weights that LoRA has frozen."""
    task: Task
    task_fingerprint: Fingerprint
    turns: list[Turn]
    """The optimizers, in the order in which they update within a step."""
    scales_loss: bool
    batching: Batching
    strategy: Strategy
    """Sharding, micro-batches and recomputation. Before planning, only what the config names."""
    sharding: Sharding | None = None
    notes: tuple[str, ...] = ()
    """What the user should know about the split and the model's first weights."""

    @property
    def precision_name(self) -> str:
        if self.config.precision == "fp8":
            return "fp8"
        return next(name for name, dtype in PRECISIONS.items() if dtype is self.precision)

    @functools.cached_property
    def micro_batches(self) -> list[Placement]:
        """This rank's micro-batches of each global batch."""
        return self.batching.pieces(self.strategy.micro_batch)

    @property
    def idle_passes(self) -> int:
        """How many more micro-batches another rank has. Sharding needs this rank in those too."""
        most = self.batching.largest(self.strategy.micro_batch)[1]
        return most - len(self.micro_batches) if self.sharding else 0

    @property
    def saves_in_devices_memory(self) -> bool:
        """Whether a checkpoint's copies compete with the step for memory, as on the CPU."""
        return self.device.is_synchronous and self.config.train.memory is None

    def available_bytes(self, allocated: int) -> int:
        """The device's memory for a step, of which ``allocated`` bytes are taken already."""
        return min(self.device.free_bytes() + allocated, self.config.train.memory or sys.maxsize)

    def with_strategy(self, strategy: Strategy) -> Experiment:
        """Shard the variables as ``strategy`` says. All ranks call this together."""
        sharding = shard(strategy, self.model, self.turns, self.ranks)
        return replace(self, strategy=strategy, sharding=sharding)

    @property
    def shard(self) -> Shard:
        """This rank's part of every training batch."""
        first, last = self.micro_batches[0], self.micro_batches[-1]
        return Shard(
            self.device,
            self.batching.ranks,
            self.readers,
            first.batch_size,
            places=range(first.first, last.first + last.count),
            batches=self.total_steps,
        )

    @property
    def graph(self) -> TaskGraph:
        return TaskGraph(self.task, self.model, self.data, [turn.name for turn in self.turns])

    def train_loader(self) -> Loader:
        return self.data.train_loader(self.shard)

    def state(self) -> State:
        """The variables that a checkpoint holds."""
        optimizers = {turn.name: turn.optimizer for turn in self.turns}
        return state_of(self.model, optimizers, {turn.name: turn.scaler for turn in self.turns})

    def saved_variables(self) -> dict[str, Variable]:
        """The variables in a model file. LoRA's base stays in its repository, if it has one."""
        section = self.config.model
        if section and section.origin:
            return lora.trained_variables(self.model)
        return self.model.variables()

    def averages(self) -> dict[str, Variable]:
        """The moving averages of the model's variables, where an optimizer keeps them."""
        return {name: x for turn in self.turns for name, x in turn.optimizer.averages().items()}

    @contextmanager
    def active(self) -> Iterator[None]:
        """The context in which this experiment's code is traced."""
        settings = {"device": self.device, "precision": self.precision}
        with using(seed=self.config.train.seed, **settings), refusing_bad_shapes(self.config):
            yield


def prepare(
    source: Source,
    overrides: Iterable[str],
    model: Module | None = None,
    history: History | None = None,
    *,
    ranks: comm.Communicator | None = None,
    open_device: Callable[[Config], Device] | None = None,
) -> Experiment:
    """Build the experiment that a config describes. All ranks call this together.

    A given ``model`` replaces the config's own. ``history`` is that of a run that is resumed.
    ``ranks`` and ``open_device`` stand in for the job's own, to plan for a cluster elsewhere.
    """
    is_here, ranks, history = ranks is None, ranks or comm.world(), history or History()
    with ranks.agreed():
        config = load_config(source, overrides, model_given=model is not None)
        config = with_python_defaults(config, model)
        set_timeout(config.comm.timeout.total_seconds())
        if config.may_decode_files:
            ask_for_decoding_queues()
        # A GPU takes a second to start, in which the data can be read.
        with comm.busy("reading the data"), ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read_data, config, history)
            device = (open_device or device_for)(config)
        read = reading.result()
    if ranks.broadcast_object(config.data.is_python and isinstance(read, Dataset)):
        # Each rank has measured other draws of samples that are random.
        description = ranks.broadcast_object(read.description)
        read = replace(read, description=description) if isinstance(read, Dataset) else read
    with ranks.agreed(), using(seed=config.train.seed), refusing_bad_shapes(config):
        experiment = _assemble(config, ranks, device, read, model, history)
    config, data = experiment.config, experiment.data
    if is_here:
        model, name = experiment.model, experiment.model_name
        require_uniform(ranks, config, device.name, data, experiment.trained_on, model, name)
    if isinstance(data, LabelledData):
        data.is_resident = fits_on(device, config, data.dataset, ranks)
    return experiment


def device_for(config: Config) -> Device:
    return devices.device(config.device, settings_for(config), config.comm.share_gpus)


def settings_for(config: Config) -> Settings:
    engine: dict[str, Any] = dict(config.engine) | {"exact": config.train.exact}
    engine["deterministic"] |= config.train.exact
    if isinstance(by_layer := config.engine.conv_algorithm, dict):
        engine["conv_algorithm"] = tuple(by_layer.items())
    return Settings(**engine, overlap=config.comm.overlap, fp8=config.precision == "fp8")


def readers_for(config: Config) -> Readers:
    return Readers(config.data.feeding.worker_count(), config.comm.timeout.total_seconds())


def _assemble(
    config: Config,
    ranks: comm.Communicator,
    device: Device,
    read: Dataset | PythonData | TextData,
    model: Module | None,
    history: History,
) -> Experiment:
    config = with_default_loss(config, read.description)
    data, data_record = data_module(config, read, history)
    train = config.train
    if train.batch_size < ranks.size:
        config.refuse(
            "train.batch_size",
            f"train.batch_size ({train.batch_size}) is the batch of all ranks together, so it "
            f"should be at least their number ({ranks.size}).",
        )
    steps_per_epoch = data.steps_per_epoch(train.batch_size) or train.steps or 1
    total_steps = train.steps or train.epochs * steps_per_epoch

    config = with_vocabulary(config, data)
    model = build_model(config, data, device, model)
    precision = precision_for(config, device, model)
    scales_loss = bool(train.loss_scale) or precision is DType.float16
    pretrained = load_weights(config, model, data.shape)
    notes = [*data.notes, *pretrained.notes]
    if isinstance(data, LabelledData):
        notes += match_colours(model, as_samples(data.dataset.train.inputs), data.shape)
        data.dataset = normalized_for(model, pretrained, config, data.dataset, history.version)
    base = base_fingerprint(config.model, model)
    choose_trained(config, model, precision)
    turns = turns_for(config, model, total_steps, scales_loss)

    task = task_for(config, data.description)
    config = with_best_by(config, task)
    graph = TaskGraph(task, model, data, [turn.name for turn in turns])
    has_batch_norm = functools.cache(lambda: graph.has_batch_norm(train.group_size))
    batching = Batching(config, ranks, has_batch_norm)
    graph.check(config, is_split=batching.pieces(train.micro_batch)[0].count < train.batch_size)
    require_masked_padding(config, data, model)
    return Experiment(
        config=config,
        ranks=ranks,
        device=device,
        precision=precision,
        data=data,
        trained_on=data_record,
        readers=readers_for(config),
        steps_per_epoch=steps_per_epoch,
        total_steps=total_steps,
        model=model,
        model_name=model_name(config.model),
        model_fingerprint=fingerprint(
            model, data.shape, config.model.name if config.model else None
        ),
        base_fingerprint=base,
        task=task,
        task_fingerprint=task_fingerprint(task, model, graph.values),
        turns=turns,
        scales_loss=scales_loss,
        batching=batching,
        strategy=Strategy(
            micro_batch=train.micro_batch, recompute=recomputed_layers(config, model)
        ),
        notes=tuple(notes),
    )


@contextmanager
def refusing_bad_shapes(config: Config) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise Refused(f"{users_line(error) or config.source + ': '}{error}") from error
