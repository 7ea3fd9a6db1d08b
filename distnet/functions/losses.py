"""Loss functions, in FP32. None of them reduces over the batch: the caller weights the samples."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from annotated_types import Gt, Interval

from distnet.core.checks import require_within, unchecked
from distnet.core.tensor import Tensor, apply, tensor
from distnet.functions.activations import below_maximum, softmax, softplus
from distnet.functions.clipping import clip
from distnet.functions.creation import full, one_hot
from distnet.functions.elementwise import exp, log, where
from distnet.functions.precision import widened
from distnet.graph.dtypes import DType, promote
from distnet.graph.node import ShapeError

__all__ = [
    "LOSSES",
    "absolute_error",
    "cross_entropy",
    "dice_loss",
    "epsilon_insensitive_loss",
    "huber_loss",
    "sigmoid_cross_entropy",
    "squared_error",
]


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    label_smoothing: Annotated[float, Interval(ge=0, le=1)] = 0.0,
    class_weights: Sequence[float] | None = None,
    ignore_label: int | None = None,
) -> Tensor:
    """Compute each sample's softmax cross-entropy, ``-sum(target * log_softmax(logits))``.

    Unlike PyTorch's, it takes the classes last and does not average over the batch. PyTorch's mean
    is the sum of the result over the sum of ``F.losses.sample_weights(labels, **options)``.

    Args:
        logits: Shape ``(N, ..., classes)``.
        labels: Class indices from 0, of shape ``(N, ...)``. One that is neither a class nor
            ``ignore_label`` raises `IndexError`.
        label_smoothing: The share of the target that is spread evenly over all classes.
        class_weights: One weight per class, which multiplies the target.
        ignore_label: A label whose loss is 0, like PyTorch's ``ignore_index``.

    Returns:
        Shape ``(N,)``. A sample with several labels gets the mean of their losses.
    """
    labels = _checked_labels("cross_entropy", logits, labels)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is from 0 to 1, not {label_smoothing}.")
    classes = logits.shape[-1]
    if ignore_label is not None:
        logits = where(_is_ignored(labels, ignore_label)[..., None], 0, logits)
    shifted = below_maximum(logits, axis=-1)
    normalizer = log(exp(shifted).sum(axis=-1))
    is_label = _one_hot(labels, classes, ignore_label, DType.bool)

    def smoothed(values: Tensor) -> Tensor:
        picked = where(is_label, values, 0)
        if label_smoothing:
            picked = picked * (1 - label_smoothing) + values * (label_smoothing / classes)
        return picked.sum(axis=-1)

    if class_weights is None:
        losses = normalizer - smoothed(shifted)
    else:
        weights = tensor(class_weights, DType.float32)
        if weights.shape != (classes,):
            raise ShapeError(f"{classes} classes need as many class_weights, not {weights.shape}.")
        if not isinstance(class_weights, Tensor) and min(class_weights) < 0:
            raise ValueError(f"class_weights cannot be negative: {list(class_weights)}.")
        losses = smoothed((normalizer[..., None] - shifted) * weights)
    if ignore_label is not None:
        losses = where(_is_ignored(labels, ignore_label), 0, losses)
    return _sample_means(losses)


def dice_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    smoothing: Annotated[float, Gt(0)] = 1.0,
    ignore_label: int | None = None,
) -> Tensor:
    """Compute each sample's soft Dice loss: one minus the mean Dice score of the classes.

    With ``p = softmax(logits)`` and ``t = one_hot(labels)``, a class's score is ``(2 * sum(p * t) +
    smoothing) / (sum(p) + sum(t) + smoothing)``, summed over a sample's pixels.

    Args:
        logits: Shape ``(N, ..., classes)``.
        labels: Class indices from 0, of shape ``(N, ...)``.
        ignore_label: Pixels with this label are left out, and the loss is multiplied by the share
            of pixels that remains.

    Returns:
        Shape ``(N,)``.
    """
    labels = _checked_labels("dice_loss", logits, labels)
    if not smoothing > 0:
        raise ValueError(f"smoothing must be positive, not {smoothing}.")
    predicted, wanted = softmax(widened(logits)), _one_hot(labels, logits.shape[-1], ignore_label)
    if ignore_label is not None:
        is_ignored = _is_ignored(labels, ignore_label)[..., None]
        predicted, wanted = where(is_ignored, 0, predicted), where(is_ignored, 0, wanted)
    places = range(1, labels.ndim)
    shared, total = (predicted * wanted).sum(places), (predicted + wanted).sum(places)
    losses = 1 - ((2 * shared + smoothing) / (total + smoothing)).mean(axis=-1)
    return losses * sample_weights(labels, ignore_label=ignore_label)


def sample_weights(
    labels: Tensor,
    *,
    class_weights: Sequence[float] | None = None,
    ignore_label: int | None = None,
    **other_options: Any,
) -> Tensor:
    """Return each sample's weight in the mean of one of `LOSSES`, given that loss's options.

    The losses already include these weights, so the mean loss is their sum over the sum of the
    weights. ``labels`` has shape ``(N, ...)``, and the result ``(N,)``.
    """
    labels = tensor(labels)
    if class_weights is None and ignore_label is None:
        return full(len(labels), 1)
    weights: Tensor | float = 1.0
    if class_weights is not None:
        _require_classes(labels, len(class_weights), ignore_label)
        with unchecked():
            weights = tensor(class_weights, DType.float32)[labels]
    if ignore_label is not None:
        weights = where(_is_ignored(labels, ignore_label), 0, weights)
    return _sample_means(tensor(weights))


def sigmoid_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute elementwise binary cross-entropy with logits.

    The loss is ``log(1 + exp(logits)) - logits * targets``, and is not reduced.

    Args:
        targets: Probabilities from 0 to 1, of the shape of ``logits``. nnabla truncates them to
            integers.
    """
    logits, targets = _pair(logits, targets)
    # Each side of 0 has a form in which nothing large cancels.
    is_positive = logits > 0
    slope = where(is_positive, 1 - targets, -targets)
    return softplus(where(is_positive, -logits, logits)) + logits * slope


def absolute_error(x: Tensor, targets: Tensor) -> Tensor:
    """Compute the elementwise L1 loss, ``abs(x - targets)``. The shapes must be equal."""
    x, targets = _pair(x, targets)
    return abs(x - targets)


def squared_error(x: Tensor, targets: Tensor) -> Tensor:
    """Compute the elementwise squared error, ``(x - targets) ** 2``. The shapes must be equal."""
    x, targets = _pair(x, targets)
    return (x - targets) ** 2


def huber_loss(x: Tensor, targets: Tensor, delta: float = 1.0) -> Tensor:
    """Compute the elementwise Huber loss. The shapes must be equal.

    With ``d = abs(x - targets)``, the loss is ``d ** 2 / 2`` up to ``d = delta``, and
    ``delta * (d - delta / 2)`` beyond. nnabla's is twice this.
    """
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}.")
    distance = absolute_error(x, targets)
    near = clip(distance, high=delta)
    return near * (distance - near / 2)


def epsilon_insensitive_loss(x: Tensor, targets: Tensor, epsilon: float) -> Tensor:
    """Compute ``max(abs(x - targets) - epsilon, 0)`` elementwise. The shapes must be equal."""
    if not epsilon >= 0:
        raise ValueError(f"epsilon cannot be negative: {epsilon}.")
    return apply("relu", absolute_error(x, targets) - epsilon)


def _pair(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    targets = tensor(targets)
    if x.shape != targets.shape:
        # Broadcasting (N, 1) against (N,) would train, and on the wrong thing.
        raise ShapeError(f"Outputs {x.shape} need targets of that shape, not {targets.shape}.")
    return widened(x), widened(targets)


def _checked_labels(name: str, logits: Tensor, labels: Tensor) -> Tensor:
    labels = tensor(labels)
    if logits.ndim < 2 or labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"{name} takes logits (samples, ..., classes) and labels (samples, ...), "
            f"not {logits.shape} and {labels.shape}."
        )
    return labels


def _require_classes(labels: Tensor, classes: int, ignore_label: int | None) -> None:
    problem = (
        f"Label {{0}} is not one of the {classes} classes, which count from 0. "
        "If it marks padding, set ignore_label={0}."
    )
    require_within(labels.node, range(classes), problem, ignore_label)


def _one_hot(
    labels: Tensor, classes: int, ignore_label: int | None, dtype: DType = DType.float32
) -> Tensor:
    _require_classes(labels, classes, ignore_label)
    with unchecked():
        return one_hot(labels, classes, dtype)


def _is_ignored(labels: Tensor, ignore_label: int) -> Tensor:
    # Labels that are bytes could not be compared with a negative number.
    return labels.astype(promote(labels.dtype, DType.int32)) == ignore_label


def _sample_means(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else x.reshape(len(x), math.prod(x.shape[1:])).mean(axis=1)


def _dice_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    smoothing: Annotated[float, Gt(0)] = 1.0,
    ignore_label: int | None = None,
) -> Tensor:
    """The sum of ``dice`` and ``cross_entropy``."""
    overlap = dice_loss(logits, labels, smoothing=smoothing, ignore_label=ignore_label)
    return overlap + cross_entropy(logits, labels, ignore_label=ignore_label)


def _huber(x: Tensor, targets: Tensor, *, delta: Annotated[float, Gt(0)] = 1.0) -> Tensor:
    """Half the squared error up to ``delta``, and a straight line beyond."""
    return _sample_means(huber_loss(x, targets, delta))


LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross_entropy": cross_entropy,
    "dice": dice_loss,
    "dice_cross_entropy": _dice_cross_entropy,
    "binary_cross_entropy": lambda x, targets: _sample_means(sigmoid_cross_entropy(x, targets)),
    "mse": lambda x, targets: _sample_means(squared_error(x, targets)),
    "mae": lambda x, targets: _sample_means(absolute_error(x, targets)),
    "huber": _huber,
}
"""The losses that a config can name. Each takes outputs and labels, and gives ``(N,)``."""
