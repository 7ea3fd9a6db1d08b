"""The settings of a run, with their types, defaults and meaning."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from annotated_types import Ge, Gt, Le, Lt
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    PrivateAttr,
)

from distnet.backends import DeviceName
from distnet.config.components import Component
from distnet.config.data_section import FILES, Data
from distnet.config.model_section import Model
from distnet.config.origins import Origins
from distnet.config.overrides import DEFAULT_NAMES
from distnet.config.quantities import Duration, Interval, Size, SizeOrAuto
from distnet.config.reader import write_yaml
from distnet.config.section import Section
from distnet.config.task_sections import NamedOptimizer
from distnet.core.placement import default_group_size
from distnet.redaction import redact_values
from distnet.tasks import TASKS

Count = Annotated[int, Ge(1)]
Name = Annotated[str, AfterValidator(str.lower)]


def auto_as_none(value: Any) -> Any:
    return None if str(value).lower() == "auto" else value


def _true_as(section: type[Section]) -> AfterValidator:
    return AfterValidator(lambda value: section() if value is True else value)


def _patterns(value: Any) -> Any:
    if value is None or str(value).lower() == "none":
        return []
    return [value] if isinstance(value, str) and value != "auto" else value


def _level(value: bool | int) -> int:
    if value not in range(3):
        raise ValueError("true, false, 0, 1 or 2")
    return int(value)


def _steps(value: str) -> str:
    if not (found := re.fullmatch(r"([1-9]\d*)\s*steps?", value.lower())):
        raise ValueError("a number of epochs, or of steps as in 500 steps")
    return f"{found[1]} steps"


class LossScale(Section):
    """Dynamic loss scaling, which keeps FP16 gradients in range."""

    initial: Annotated[float, Gt(0)] = 2.0**16
    """The loss scale at the first step."""
    growth_interval: Count = 2000
    """Steps without an overflow after which the scale grows."""
    growth: Annotated[float, Ge(1)] = 2.0
    """The factor by which the scale grows."""
    backoff: Annotated[float, Gt(0), Lt(1)] = 0.5
    """The factor by which the scale shrinks after an overflow."""
    minimum: Annotated[float, Gt(0)] = 1.0
    """The scale never falls below this."""


class Tracking(Section):
    """The settings that all tracking services have."""

    name: str | None = None
    """The run's name in the tracker. By default, the name of the run's folder."""
    timeout: Duration = timedelta(minutes=1)
    """How long a job that has ended waits for its last metrics to be sent.

    It is at most a quarter of ``comm.timeout``, for which the other ranks wait.
    """


class Wandb(Tracking):
    """Where a run goes in Weights & Biases."""

    project: str | None = None
    """The W&B project. By default $WANDB_PROJECT, or the library's choice."""
    entity: str | None = None
    """The user or team. By default $WANDB_ENTITY, or whoever is logged in."""
    group: str | None = None
    """A name under which related runs are shown together."""
    tags: list[str] | None = None
    """Labels by which to find the run."""


class Mlflow(Tracking):
    """Where a run goes in MLflow."""

    uri: str | None = None
    """The server or store. By default $MLFLOW_TRACKING_URI, or mlflow.db in the working folder."""
    experiment: str | None = None
    """The experiment, which is created if needed.

    By default $MLFLOW_EXPERIMENT_NAME, or distnet.
    """


class Train(Section):
    """How long to train, and on what batches."""

    epochs: Count = 10
    """Passes over the training samples."""
    steps: Count | None = None
    """The number of training steps. If given, it overrides ``epochs``."""
    batch_size: Count = 128
    """The global batch size: samples in a step, over all ranks."""
    norm_group: Count | Literal["batch"] | None = None
    """How many samples share batch-norm statistics (ghost batch norm), or batch for all.

    It has to divide ``batch_size``. The default is the smallest divisor from 32 up, or else the
    whole batch.
    """
    micro_batch: Annotated[Count | None, BeforeValidator(auto_as_none)] = None
    """The most samples that a rank holds at once, for gradient accumulation.

    With auto or null, the rank's whole share of the batch if that fits.
    """
    recompute: Annotated[Literal["auto"] | tuple[str, ...], BeforeValidator(_patterns)] = "auto"
    """Activation checkpointing: patterns for the layers to recompute, like "layers.*", or none.

    With auto, as few blocks as the step needs to fit in memory.
    """
    shard: Literal["auto", "none", "optimizer", "parameters"] = "auto"
    """What the ranks shard: optimizer state and gradients (ZeRO-2), or parameters too (FSDP).

    With auto, nothing as long as the step fits.
    """
    shard_ranks: Annotated[Count | None, BeforeValidator(auto_as_none)] = None
    """How many ranks one copy of the state is sharded over.

    With auto, those of one node if that fits, or else all.
    """
    memory: SizeOrAuto = None
    """The most device memory that a rank's step may use. With auto, all that is free."""
    exact: bool = False
    """Give bit-identical results on any number of ranks, at some cost in speed."""
    seed: Annotated[int, Ge(0), Le(2**32 - 1)] = 0
    """Seeds the initial weights, the order of samples, augmentation and dropout."""
    log_every: Count = 10
    """Steps between the lines of metrics.jsonl. The console shows fewer if they come quickly."""
    eval_every: Count | Annotated[str, AfterValidator(_steps)] | None = 1
    """Epochs between evaluations, or steps as in 500 steps. With null, only at the end."""
    best_by: str = "auto"
    """The score that chooses the best model, like val_auroc, or one class's, like val_dice/liver.

    Equal scores are ranked by their loss. With auto, it is the task's first score.
    """
    best_mode: Literal["auto", "min", "max"] = "auto"
    """Whether ``best_by`` is minimised or maximised. With auto, its name decides."""
    early_stopping: Count | None = None
    """Finish after this many evaluations in a row that are no better than the best."""
    time_limit: Duration | None = None
    """Save a checkpoint and stop once a job has run for this long. A bare number is seconds."""
    loss_scale: Annotated[LossScale | None, BeforeValidator(auto_as_none)] = None
    """Dynamic loss scaling.

    With auto or null, for fp16 only. A section turns it on in any precision.
    """
    tta: Annotated[bool | int, AfterValidator(_level)] = 0
    """The level of test-time augmentation, from 0 (none) to 2. True means 1."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, in the run's folder."""
    wandb: Annotated[Wandb | bool | None, _true_as(Wandb)] = False
    """Also send the metrics to Weights & Biases: true, or a section."""
    mlflow: Annotated[Mlflow | bool | None, _true_as(Mlflow)] = False
    """Also send the metrics to MLflow: true, or a section."""

    def eval_steps(self, steps_per_epoch: int) -> int:
        """``eval_every`` in steps, or 0 for never."""
        if isinstance(self.eval_every, str):
            return int(self.eval_every.split()[0])
        return (self.eval_every or 0) * steps_per_epoch

    @property
    def group_size(self) -> int:
        """``norm_group`` in samples: by default the batch's smallest divisor from 32 up."""
        if isinstance(self.norm_group, int):
            return self.norm_group
        if self.norm_group == "batch":
            return self.batch_size
        return default_group_size(self.batch_size)


class Checkpoint(Section):
    """When to save the state of a run."""

    every: Interval = "auto"
    """A duration or a number of steps between checkpoints.

    With auto, as often as costs 1% of the training time, between every 5 s and every 10 minutes.
    With null, a run saves only when it stops or finishes.
    """
    keep: Count = 3
    """How many of the latest checkpoints are kept.

    With ``every: auto``, as many more are kept, 10 minutes apart.
    """
    retry_for: Duration = timedelta(minutes=2)
    """How long a failed save to a URL is retried before the run fails."""


class Engine(Section):
    """What a back end may use to run the step."""

    cudnn: Literal["auto", "on", "off"] = "auto"
    """Whether cuDNN runs convolutions. With on, its absence is an error."""
    blas: Literal["auto", "on", "off"] = "auto"
    """Whether a BLAS library runs matrix products. With on, its absence is an error."""
    conv_algorithm: Name | dict[str, Name] = "fastest"
    """How convolution algorithms are chosen: fastest, heuristic, least_memory or by name.

    A mapping gives a choice for each pattern of layer names.
    """
    workspace: Size = 2**30
    """The most scratch memory, in bytes, that one library call may ask for."""
    deterministic: bool = False
    """Choose algorithms by shape alone, so that a run repeats bit for bit."""
    tf32: bool = False
    """Let fp32 convolutions and matrix products round their operands to TF32."""
    platform: str | None = None
    """Text in the name of the OpenCL platform to use. By default, the first that has a GPU."""


class Comm(Section):
    """How ranks exchange gradients."""

    overlap: bool = True
    """Overlap with backward: all-reduce each gradient bucket as soon as it is ready."""
    bucket: SizeOrAuto = None
    """The size of a gradient bucket, which is one all-reduce. With auto, the sizes vary."""
    dtype: Literal["auto", "fp16", "fp32"] = "auto"
    """The dtype in which gradients are all-reduced."""
    timeout: Duration = timedelta(minutes=5)
    """How long a rank waits for the others. A bare number is seconds."""
    interface: str | None = None
    """The network interface for MPI and NCCL, like eth0. By default $DISTNET_INTERFACE, if set."""
    share_gpus: bool = False
    """Allow more ranks than GPUs, for testing."""


class Config(Section):
    """Everything that describes a run. ``load_config`` makes one."""

    model: InstanceOf[Model] | None
    """Built with the input's shape and the number of classes. None if the caller has a model."""
    data: InstanceOf[Data]
    """Built with no arguments. Each entry of its ``augment`` is built with the images."""
    task: InstanceOf[Component] | None = None
    """How a batch becomes a loss, metrics and predictions. By default the data's target decides."""
    loss: InstanceOf[Component]
    """Built with outputs and labels. If it is not given, the data's target decides."""
    optimizer: InstanceOf[Component]
    """Built with the named parameters and the schedule."""
    optimizers: dict[str, InstanceOf[NamedOptimizer]] = Field(default_factory=dict)
    """Several named optimizers in place of ``optimizer``, which run in this order in each step."""
    schedule: InstanceOf[Component]
    """Built with the total number of steps."""
    train: Train = Train.model_construct()
    checkpoint: Checkpoint = Checkpoint.model_construct()
    device: DeviceName = "auto"
    """The device to train on. With auto, CUDA if there is an NVIDIA GPU, and else the CPU."""
    precision: Literal["auto", "fp16", "bf16", "fp32", "fp8"] = "auto"
    """The compute precision: fp32, or mixed precision with fp16, bf16 or fp8.

    With auto, fp32 without CUDA. With CUDA, fp16, or bf16 for transformers if the GPU supports it.
    fp8 is bf16 with the operands of large matrix products in FP8.
    """
    engine: Engine = Engine.model_construct()
    comm: Comm = Comm.model_construct()
    out: Path | str
    """The run's folder or fsspec URL: by default runs/ and the config's name."""

    _origins: Origins = PrivateAttr()

    def __eq__(self, other: object) -> bool:
        """Configs with the same settings are equal, wherever those were written."""
        return isinstance(other, Config) and dict(self) == dict(other)

    @property
    def source(self) -> str:
        """The config's file, as errors name it."""
        return self._origins.source.place

    @property
    def has_own_task(self) -> bool:
        """Whether the task is user-defined, not built in."""
        return self.task is not None and self.task.name not in TASKS

    @property
    def may_decode_on_device(self) -> bool:
        """Whether training may use a GPU's JPEG decoder, whose rounding differs from the CPU's."""
        repeats_bits = self.engine.deterministic or self.train.exact
        return self.data.feeding.decoder == "auto" and not repeats_bits

    @property
    def may_decode_files(self) -> bool:
        """Whether the data is in files that a GPU might decode, as far as the config tells."""
        return self.may_decode_on_device and self.data.name == FILES and not self.data.is_text

    def refuse(self, key: str, message: str) -> NoReturn:
        """Raise ``Refused`` with the file, line and name of the dotted ``key``."""
        named = message if key in message else f"{key}: {message}"
        self._origins.refuse(tuple(key.split(".")), named)

    def as_yaml(self) -> str:
        """Serialise every setting, with defaults and without URLs' credentials, to loadable
        YAML.
        """
        return write_yaml(self.as_sections())

    def as_sections(self) -> dict[str, Any]:
        """Every setting, defaults included, in JSON's types and without URLs' credentials."""
        components = {name: v.as_section() for name, v in self if isinstance(v, Component)}
        if self.optimizers:
            del components["optimizer"]
            components["optimizers"] = {name: x.as_section() for name, x in self.optimizers.items()}
        if self.has_own_task:
            del components["loss"]
        others = self.model_dump(mode="json", exclude={*DEFAULT_NAMES, "optimizers"})
        return redact_values(components | others)
