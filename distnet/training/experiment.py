"""Turns a config into the objects that it describes, or refuses it on all ranks alike."""

from __future__ import annotations

import fnmatch
import traceback
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distnet import comm
from distnet.backends.device import Device, Settings
from distnet.checkpoint.data_history import trained_on
from distnet.checkpoint.model_fingerprint import Fingerprint, fingerprint
from distnet.checkpoint.model_name import model_name
from distnet.checkpoint.normalization import normalized_for
from distnet.checkpoint.pretrained import Pretrained, match_colours, start_from
from distnet.comm.lifetime import set_timeout
from distnet.config import Config, load_config
from distnet.config.data_section import OBJECT
from distnet.config.loading import PACKAGE, Source
from distnet.core.context import PRECISIONS, using
from distnet.core.devices import device as open_device
from distnet.core.placement import Placement
from distnet.core.tensor import Tensor
from distnet.core.trace import Trace, tracing
from distnet.data import Dataset, Sampler
from distnet.data.history import History
from distnet.data.reading import Readers
from distnet.data.samples import as_samples
from distnet.errors import Refused, out_of_host_memory
from distnet.graph.dtypes import DType
from distnet.graph.node import Node, Shape, ShapeError, ancestors, input_node
from distnet.graph.normalization import BatchNorm
from distnet.nn import Module
from distnet.optim import LossScaler, Optimizer
from distnet.tasks.ignoring import for_training
from distnet.training.host_memory import check_host_memory
from distnet.training.rank_consistency import require_uniform
from distnet.training.resolve_defaults import (
    fits_on,
    fitted,
    model_shape,
    sampler_for,
    with_patches,
)


@dataclass(frozen=True)
class Experiment:
    """All that a run is made of. Nothing has been compiled or sent to the device yet."""

    config: Config
    ranks: comm.Communicator
    device: Device
    precision: DType
    dataset: Dataset
    trained_on: Mapping[str, Any]
    """The data's fingerprint and the record of its split, as checkpoints and models store them."""
    is_resident: bool
    """Whether its samples stay on the device. If not, they are streamed."""
    readers: Readers
    sampler: Sampler
    total_steps: int
    model: Module
    model_name: str
    """The same for a copy of the model's file in another folder."""
    model_fingerprint: Fingerprint
    shape: Shape
    """One input of the model."""
    optimizer: Optimizer
    scaler: LossScaler
    """Without ``scales_loss`` its scale stays at 1, and it only skips steps that are not finite."""
    scales_loss: bool
    micro_batches: list[Placement]
    """This rank's share of each batch, in the pieces that it holds at once."""
    notes: tuple[str, ...] = ()
    """What the user should know about the split and the model's first weights."""

    @property
    def precision_name(self) -> str:
        return next(name for name, dtype in PRECISIONS.items() if dtype is self.precision)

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
) -> Experiment:
    """Build the experiment that a config describes. All ranks call this together.

    A given ``model`` replaces the config's own. ``history`` is that of a run that is resumed.
    """
    ranks, history = comm.world(), history or History()
    with ranks.agreed():
        config = load_config(source, overrides, model_given=model is not None)
        set_timeout(config.comm.timeout.total_seconds())
        # A GPU takes a second to start, in which the data can be read.
        with comm.busy("reading the data"), ThreadPoolExecutor(1) as pool:
            reading = pool.submit(_read_data, config, history)
            device = device_for(config)
        with using(seed=config.train.seed), refusing_bad_shapes(config):
            experiment = _assemble(config, ranks, device, reading.result(), model, history)
    config, dataset = experiment.config, experiment.dataset
    if config.data.name == OBJECT:
        # Each rank has measured other draws of samples that are random.
        dataset = replace(dataset, description=ranks.broadcast_object(dataset.description))
    require_uniform(
        ranks,
        config,
        device.name,
        dataset,
        experiment.trained_on,
        experiment.model,
        experiment.model_name,
    )
    return replace(experiment, dataset=dataset, is_resident=fits_on(device, config, dataset, ranks))


def trace_forward(model: Module, shape: tuple[int, ...], samples: int) -> Node:
    """The graph of the model's output in training, with no effect on the model."""
    with tracing(Trace(eager=False)), using(training=True, placement=None):
        return model(Tensor(input_node((samples, *shape), DType.float32))).node


def device_for(config: Config) -> Device:
    engine = dict(config.engine)
    engine["deterministic"] |= config.train.exact
    if isinstance(by_layer := config.engine.conv_algorithm, dict):
        engine["conv_algorithm"] = tuple(by_layer.items())
    settings = Settings(**engine, overlap=config.comm.overlap)
    return open_device(config.device, settings, config.comm.share_gpus)


def readers_for(config: Config) -> Readers:
    return Readers(config.data.feeding.worker_count(), config.comm.timeout.total_seconds())


def _read_data(config: Config, history: History) -> Dataset:
    if history.classes is None:
        return config.data.read(history)
    from distnet.data.files.coding import UnknownLabel

    try:
        return config.data.read(history)
    except UnknownLabel as refusal:
        raise Refused(
            f"{refusal}\nThe run in {config.out} keeps the classes that its weights were trained "
            "with. If one is only renamed, list the new names in that order in data.classes, and "
            "add --accept-changes. To start a new run, set out=PATH or add --fresh."
        ) from refusal


def _assemble(
    config: Config,
    ranks: comm.Communicator,
    device: Device,
    dataset: Dataset,
    model: Module | None,
    history: History,
) -> Experiment:
    config, dataset = fitted(config, dataset.description), with_patches(config, dataset)
    data_record = trained_on(dataset, history.version)
    dataset = for_training(config.loss, dataset)
    train, sampler = config.train, sampler_for(config, dataset)
    if train.batch_size < ranks.size:
        config.refuse(
            "train.batch_size",
            f"train.batch_size ({train.batch_size}) is the batch of all ranks together, so it "
            f"should be at least their number ({ranks.size}).",
        )
    total_steps = train.steps or train.epochs * sampler.steps_per_epoch
    precision = PRECISIONS.get(config.precision, device.best_precision)

    shape = model_shape(config, dataset)
    model = _build_model(config, shape, dataset.classes) if model is None else model
    if not isinstance(model, Module):
        config.refuse("model", f"the model should be an nn.Module, not {type(model).__name__}.")
    _check_engine(config, device, model)
    model.reseed(train.seed)
    if config.model and config.model.weights:
        check_host_memory(config, ranks, device, model)
    pretrained = _load_weights(config, model, shape)
    notes = pretrained.notes + match_colours(model, as_samples(dataset.train.inputs), shape)
    dataset = normalized_for(model, pretrained, config, dataset, history.version)
    _freeze(config, model)
    try:
        optimizer = config.optimizer.build(model.parameters(), config.schedule.build(total_steps))
    except ValueError as error:
        config.refuse("optimizer", str(error))
    check_host_memory(config, ranks, device, model, optimizer)
    scales_loss = bool(train.loss_scale) or precision is DType.float16
    scaling = dict(train.loss_scale or {}) if scales_loss else {"initial": 1, "growth": 1}

    placement = Placement.of(ranks, train.batch_size, _group_size(config, model, shape))
    if train.exact and placement.split:
        config.refuse(
            "train.exact",
            f"train.exact needs a whole group for each of the {ranks.size} ranks, but a batch has "
            f"{placement.split.groups}. Start fewer ranks, or lower train.norm_group.",
        )
    most_held = placement.group_size if train.exact else train.micro_batch
    return Experiment(
        config=config,
        ranks=ranks,
        device=device,
        precision=precision,
        dataset=dataset,
        trained_on=data_record,
        model_name=model_name(config.model),
        model_fingerprint=fingerprint(model, shape, config.model.name if config.model else None),
        is_resident=False,
        readers=readers_for(config),
        sampler=sampler,
        total_steps=total_steps,
        model=model,
        shape=shape,
        optimizer=optimizer,
        scaler=LossScaler(**scaling),
        scales_loss=scales_loss,
        micro_batches=placement.micro_batches(most_held),
        notes=(*dataset.notes, *notes),
    )


def _check_engine(config: Config, device: Device, model: Module) -> None:
    if config.engine.cudnn == "on" and "cudnn" not in device.versions():
        config.refuse("engine.cudnn", f"engine.cudnn is on, but the device is {device.name}.")
    by_layer = config.engine.conv_algorithm
    for pattern in by_layer if isinstance(by_layer, dict) else ():
        if not fnmatch.filter(model.modules(), pattern):
            message = f"{pattern} fits no layer. distnet check lists their names."
            config.refuse("engine.conv_algorithm", message)


def _build_model(config: Config, shape: Shape, classes: int) -> Module:
    assert config.model is not None
    try:
        return config.model.build(shape, classes)
    except ValueError as error:
        config.refuse("model", f"{_users_line(error)}{error}")
    except MemoryError as error:
        config.refuse("model", f"{_users_line(error)}{out_of_host_memory(error)}")


def _load_weights(config: Config, model: Module, shape: Shape) -> Pretrained:
    if config.model is None:
        return Pretrained()
    try:
        with comm.busy("reading the weights"):
            return start_from(model, config.model, shape)
    except Refused as refusal:
        config.refuse("model.weights", str(refusal))


def _freeze(config: Config, model: Module) -> None:
    if config.model is None or not config.model.freeze:
        return
    try:
        model.freeze(*config.model.freeze)
    except ValueError as error:
        config.refuse("model.freeze", str(error))
    if not model.parameters():
        config.refuse("model.freeze", "model.freeze leaves no parameter to train.")


def _group_size(config: Config, model: Module, shape: Shape) -> int:
    """Samples that have to be held together. Without batch norm, each stands alone."""
    group_size, micro_batch = config.train.group_size, config.train.micro_batch
    if micro_batch is None or micro_batch >= group_size:
        return group_size
    output = trace_forward(model, shape, group_size)
    if not any(isinstance(node.op, BatchNorm) for node in ancestors([output])):
        return 1
    fitting = max(size for size in range(1, micro_batch + 1) if config.train.batch_size % size == 0)
    config.refuse(
        "train.micro_batch",
        f"train.micro_batch ({micro_batch}) is smaller than the {group_size} samples that share "
        f"batch-norm statistics. Set train.norm_group={fitting} or train.micro_batch={group_size}.",
    )


@contextmanager
def refusing_bad_shapes(config: Config) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise Refused(f"{_users_line(error) or config.source + ': '}{error}") from error


def _users_line(error: Exception) -> str:
    """The last place on the way to ``error`` that is in neither distnet nor Python's library."""
    libraries = PACKAGE, Path(traceback.__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.is_relative_to, libraries)):
            return f"{frame.filename}:{frame.lineno}: "
    return ""
