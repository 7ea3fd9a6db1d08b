"""Reads a config's data set, and wraps it in the data module that the trainer uses."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distnet.checkpoint.data_history import trained_on
from distnet.checkpoint.pretrained import description_of_weights
from distnet.config import Config
from distnet.config.data_section import PythonSource
from distnet.data import Dataset
from distnet.data.history import History
from distnet.data.labelled import LabelledData, with_unlabelled_gaps
from distnet.data.loader import DataModule
from distnet.data.python import PythonData
from distnet.data.stalls import unless_stalled
from distnet.errors import Refused
from distnet.tasks import TASKS
from distnet.tasks.ignoring import by_class_number, for_training, padding_label
from distnet.training.resolve_defaults import sampler_for, with_patches
from distnet.training.task_setup import criterion_of

if TYPE_CHECKING:
    from distnet.data.text.module import TextData

# These need to know what an input and a label are.
LABELLED_KEYS = (
    "augment",
    "target",
    "channels",
    "mean",
    "std",
    "balance",
    "patch",
    "progressive_resize",
)


def takes_samples_as_they_are(config: Config) -> bool:
    """Whether the data is in Python and the task the user's, so that nothing is preprocessed."""
    return config.has_own_task and config.data.is_python


def text_kind(config: Config) -> str | None:
    """The kind of text that the config's task or model needs. With None, the files decide."""
    if config.task and config.task.name in TASKS:
        return TASKS[config.task.name].text_kind
    return "classes" if config.model and config.model.is_causal is False else None


def read_data(config: Config, history: History) -> Dataset | PythonData | TextData:
    """Open the data of a run that has this ``history``."""
    if config.data.is_text:
        model = config.model
        return config.data.read_text(
            seed=config.train.seed,
            repository=model.repository if model else None,
            max_length=model.max_length if model else None,
            kind=text_kind(config),
            known=description_of_weights(model),
        )
    if takes_samples_as_they_are(config):
        return python_data(config)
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


def python_data(config: Config) -> Dataset | PythonData:
    """The samples as they are, unless the user's object is a `Dataset`."""
    section, source = config.data, config.data.factory
    assert isinstance(source, PythonSource)
    train, val = unless_stalled(lambda: source.parts(float(section.options["val"])))
    if isinstance(train, Dataset):
        return train
    settings = section.as_section()
    if given := next(
        (key for key in LABELLED_KEYS if settings.get(key) not in (None, False, [])), None
    ):
        config.refuse(
            f"data.{given}",
            f"data.{given} does not apply, since a task of your own gets Python samples as they "
            "are. Do that in the data set or in the task.",
        )
    name, workers = Path(section.name).name, section.feeding.workers
    return unless_stalled(lambda: PythonData(name, train, val, config.train.seed, workers))


def data_module(
    config: Config, read: Dataset | PythonData | TextData, history: History
) -> tuple[DataModule, Mapping[str, Any]]:
    """The data as training takes it, and the record of it that checkpoints and models store."""
    if not isinstance(read, Dataset):
        _check_length(config, read)
        return read, {**read.fingerprint, "version": history.version}
    feeding, augmentations = config.data.feeding, config.data.augmentations
    dataset = with_unlabelled_gaps(with_patches(config, read), augmentations)
    record, criterion = trained_on(dataset, history.version), criterion_of(config)
    dataset = for_training(criterion, dataset)
    data = LabelledData(
        dataset,
        sampler_for(config, dataset),
        augmentations=augmentations,
        size_stages=feeding.progressive_resize,
        may_decode_on_device=config.may_decode_on_device,
        group_size=config.train.group_size,
        foreground=feeding.foreground,
        padding_label=padding_label(
            by_class_number(criterion, dataset.description), dataset.description
        ),
    )
    return data, record


def _check_length(config: Config, data: DataModule) -> None:
    train = config.train
    if data.train_samples is None and train.steps is None:
        config.refuse("train.steps", "An iterable data set has no epochs. Set train.steps.")
    if data.train_samples is not None and train.batch_size > data.train_samples:
        config.refuse(
            "train.batch_size",
            f"train.batch_size ({train.batch_size}) is more than the {data.train_samples} "
            f"training {'rows of data.length tokens' if config.data.is_text else 'samples'}.",
        )
