"""The settings that depend on the data: their defaults, and whether they fit it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from distnet.backends.cpu import memory as host
from distnet.backends.device import Device
from distnet.comm import Communicator
from distnet.config import Config
from distnet.config.components import with_defaults
from distnet.config.data_section import OBJECT
from distnet.core.context import using
from distnet.core.placement import Placement
from distnet.core.tensor import Tensor
from distnet.core.trace import Trace, tracing
from distnet.data import Dataset, Sampler
from distnet.data.augment import Batch, augment, drawing
from distnet.data.description import Description
from distnet.data.loader import nbytes_of, parts_of, window_shapes
from distnet.data.patches import patches_to_cover
from distnet.data.sampler import evening_weights
from distnet.data.samples import Samples
from distnet.functions import LOSSES
from distnet.graph.dtypes import DType, as_dtype
from distnet.graph.node import Shape, input_node
from distnet.spelling import suggestion
from distnet.tasks.targets import KINDS

# By default, the share of the free memory that samples may take.
RESIDENT_SHARE = 0.25


def fitted(config: Config, description: Description) -> Config:
    """``config`` with the loss and the score that the target calls for, unless it names others."""
    kind, loss, train = KINDS[description.target], config.loss, config.train
    about = f"data whose target is {description.target}"
    if not loss.is_given:
        loss = with_defaults(kind.losses[0], LOSSES)
    elif loss.name not in kind.losses:
        config.refuse(
            "loss.name", f"{loss.name} does not fit {about}. Use {', '.join(kind.losses)}."
        )
    if train.tta and description.target == "mask":
        config.refuse("train.tta", f"train.tta does not work on {about}.")

    if train.best_by == "auto":
        train = train.model_copy(update={"best_by": f"val_{kind.scores[0]}"})
    score, _, class_name = train.best_by.partition("/")
    scores = kind.per_class if class_name else ("loss", *kind.scores)
    if score not in (known := [f"val_{name}" for name in scores]):
        config.refuse("train.best_by", f"{score} is no score of {about}. Use {', '.join(known)}.")
    if class_name and class_name not in description.class_names:
        advice = suggestion(class_name, description.class_names)
        config.refuse("train.best_by", f"The data has no class {class_name}. {advice}")
    return config.model_copy(update={"loss": loss, "train": train})


def with_patches(config: Config, dataset: Dataset, default: Shape = ()) -> Dataset:
    lengths, patch = dataset.shape[:-1], config.data.feeding.patch or default or None
    if isinstance(patch, int):
        patch = (patch,) * len(lengths)
    if patch is None and all(lengths):
        return dataset
    if patch is None:
        config.refuse(
            "data.patch",
            f"The samples of {dataset.name} differ in size, so they have to be taken in patches. "
            f"Set data.patch, as in {[64] * len(lengths)}.",
        )
    if len(patch) != len(lengths) or not lengths:
        config.refuse(
            "data.patch",
            f"data.patch needs a length for each of the samples' {len(lengths)} spatial axes.",
        )
    description = replace(dataset.description, patch=tuple(patch))
    # Version 1 pads a mask with class 0.
    is_padded = any(length < size for length, size in zip(lengths, patch, strict=True))
    if is_padded and description.target == "mask" and description.recipe.get("version", 1) > 1:
        description = replace(description, has_unlabelled=True)
    return replace(dataset, description=description)


def sampler_for(config: Config, dataset: Dataset) -> Sampler:
    train, description = config.train, dataset.description
    repeats = 1
    if description.patch:
        covering = patches_to_cover(parts_of(dataset.train)[0], description.patch)
        repeats = max(covering, -(-train.batch_size // len(dataset.train)))
    if train.batch_size > len(dataset.train) * repeats:
        config.refuse(
            "train.batch_size",
            f"train.batch_size ({train.batch_size}) is more than the {len(dataset.train)} "
            f"training samples of {dataset.name}.",
        )
    weights = None
    if config.data.feeding.balance:
        if description.target not in ("class", "multilabel"):
            advice = " For masks, see data.foreground." if description.target == "mask" else ""
            config.refuse("data.balance", f"data.balance needs samples that have classes.{advice}")
        weights = np.tile(evening_weights(np.asarray(dataset.train.labels)), repeats)
    return Sampler(len(dataset.train) * repeats, train.batch_size, train.seed, weights)


def model_shape(config: Config, dataset: Dataset) -> Shape:
    """One input of the model: a sample or a patch, after its augmentations."""
    parts, count = parts_of(dataset.train), config.train.batch_size
    shape, label_shape = window_shapes(parts, dataset.description)
    inputs = Tensor(input_node((count, *shape), DType.float32))
    labels = Tensor(input_node((count, *label_shape), as_dtype(parts[1].dtype)))
    rows, epoch = (Tensor(input_node(lengths, DType.int32)) for lengths in [(count,), ()])
    steps = [augmentation.build for augmentation in config.data.augment]
    whole = Placement(count, config.train.group_size, 0, count)
    with tracing(Trace(eager=False)), using(placement=whole), drawing(rows, epoch):
        return augment(Batch(inputs, labels), steps, dataset.description).inputs.shape[1:]


def fits_on(device: Device, config: Config, dataset: Dataset, ranks: Communicator) -> bool:
    """Whether the samples are to be resident. All ranks call this together, and answer alike."""
    # A Python data set is read again in every epoch, since it may transform samples at random.
    if config.data.name == OBJECT and isinstance(dataset.train.inputs, Samples):
        return False
    allowed = config.data.feeding.memory
    if allowed is None:
        # On their way to the device, all samples are in the host's memory once for each rank.
        free = min(device.free_bytes(), host.free_bytes(ranks.local_size))
        allowed = ranks.all_reduce(int(free * RESIDENT_SHARE), "min")
    needed = nbytes_of(parts_of(dataset.train)) + nbytes_of(parts_of(dataset.val)) // ranks.size
    return needed <= allowed and not dataset.description.patch
