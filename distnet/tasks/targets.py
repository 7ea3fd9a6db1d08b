"""What each kind of target asks of a model, and what the model's outputs then mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distnet.config.components import Component
from distnet.core.checks import unchecked
from distnet.core.tensor import Tensor, tensor
from distnet.data.description import Description, Target
from distnet.formats.imported import ImportedModel
from distnet.functions.losses import sample_weights
from distnet.graph.dtypes import DType
from distnet.graph.node import Array, ShapeError
from distnet.text import counted


class Kind(NamedTuple):
    """The losses and scores that fit a target. The first of each is its default."""

    noun: str
    losses: tuple[str, ...]
    scores: tuple[str, ...]
    per_class: tuple[str, ...]


_CHOICES = "precision", "recall", "f1", "auroc"
_ERRORS = "rmse", "mae", "r2"

KINDS: dict[Target, Kind] = {
    "class": Kind("class", ("cross_entropy", "dice"), ("accuracy", "f1", "auroc"), _CHOICES),
    "multilabel": Kind("label", ("binary_cross_entropy",), ("auroc", "f1", "accuracy"), _CHOICES),
    "number": Kind("number", ("mse", "mae", "huber"), _ERRORS, _ERRORS),
    "mask": Kind(
        "class",
        ("dice_cross_entropy", "cross_entropy", "dice"),
        ("dice", "accuracy"),
        ("precision", "recall", "dice"),
    ),
}


def normalized(inputs: Tensor, description: Description) -> Tensor:
    """In FP32, with the training part's mean at 0 and its standard deviation at 1."""
    return (inputs.astype(DType.float32) - tensor(description.mean)) * tensor(1 / description.std)


def checked_outputs(
    model: Callable[[Tensor], object], inputs: Tensor, description: Description
) -> Tensor:
    """The model's outputs, which have to be one score for each class, label or number."""
    outputs = model(inputs)
    is_dense = description.target == "mask"
    expected = (*inputs.shape[: -1 if is_dense else 1], description.classes)
    if isinstance(outputs, Tensor) and outputs.shape == expected:
        return outputs
    found = outputs.shape if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
    wanted = counted(description.classes, KINDS[description.target].noun)
    advice = " For masks, use a model such as unet." if is_dense else ""
    if isinstance(model, ImportedModel) and found[:-1] == expected[:-1]:
        advice = (
            " An imported network keeps the last layer of its file. Change that layer where the "
            "file was made, or in a .prototxt give it another name and num_output. Or write a "
            "model that adds a layer after the network."
        )
    elif isinstance(model, ImportedModel):
        advice = model.size_hint(inputs) or advice
    raise ShapeError(
        f"The model gives {found} for {len(inputs)} samples, but the data has {wanted}, so it "
        f"should give {expected}.{advice}"
    )


def losses_of(loss: Component, outputs: Tensor, labels: Tensor, description: Description) -> Tensor:
    """Each sample's loss. Their mean is their sum over the sum of `weights_of`."""
    if description.target == "number":
        mean = tensor(description.target_mean, DType.float32)
        labels = (labels - mean) / tensor(description.target_std, DType.float32)
    # The readers have checked every label.
    with unchecked():
        return loss.build(outputs, labels)


def weights_of(loss: Component, labels: Tensor) -> Tensor:
    """What each sample counts for. That of a mask is the mean over its places."""
    with unchecked():
        return sample_weights(labels, **loss.options)


def is_weighted(loss: Component) -> bool:
    """Whether it counts some classes more than others."""
    return any(loss.options.get(option) is not None for option in ("class_weights", "ignore_label"))


def values_of(outputs: Array, description: Description) -> Array:
    """Probabilities, or numbers in their own units."""
    with np.errstate(all="ignore"):
        if description.target == "number":
            return outputs * np.array(description.target_std) + np.array(description.target_mean)
        if description.target == "multilabel":
            return 1 / (1 + np.exp(-outputs))
        powers = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        return np.divide(powers, powers.sum(axis=-1, keepdims=True), out=powers)


def decisions_of(outputs: Array, description: Description) -> Array:
    """What the model predicts, in the form of labels."""
    if description.target == "number":
        return values_of(outputs, description)
    return outputs > 0 if description.target == "multilabel" else outputs.argmax(axis=-1)


def in_words(label: Array, description: Description) -> str:
    """One sample's label or prediction, for a person."""
    names = description.class_names
    match description.target:
        case "class":
            return names[int(label)]
        case "multilabel":
            return ", ".join(names[index] for index in np.flatnonzero(label)) or "none"
        case "number":
            return ", ".join(f"{value:.4g}" for value in label)
        case "mask":
            present = zip(*np.unique(label, return_counts=True), strict=True)
            shares = [f"{names[x]} {n / label.size:.1%}" for x, n in present if 0 < x < len(names)]
            return ", ".join(shares) or names[0]
