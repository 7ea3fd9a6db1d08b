"""Metrics that are summed over batches and ranks. Their definitions are scikit-learn's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from distnet.comm import Communicator
from distnet.data.description import Description, Target
from distnet.graph.node import Array
from distnet.tasks.targets import decisions_of, values_of

MAX_CLASSES_IN_CONFUSION = 1000


class Totals(NamedTuple):
    """NaN stands for a metric that the samples do not define."""

    overall: dict[str, float]
    per_class: dict[str, Array]
    confusion: Array | None = None
    """How often each class, by row, is taken for each other."""

    def tables(self) -> dict[str, Any]:
        """``per_class`` and ``confusion``, with lists in place of arrays."""
        return {
            "per_class": {name: values.tolist() for name, values in self.per_class.items()},
            "confusion": None if self.confusion is None else self.confusion.tolist(),
        }


class Metrics(Protocol):
    def add(self, outputs: Array, labels: Array) -> None: ...

    def totals(self, ranks: Communicator) -> Totals:
        """Over all ranks, which call this together."""


def metrics_for(description: Description) -> Metrics:
    kinds: dict[Target, Callable[[Description], Metrics]] = {
        "class": _Classes,
        "mask": _Masks,
        "multilabel": _Labels,
        "number": _Numbers,
    }
    return kinds[description.target](description)


class _Choices:
    """Counts for outputs that choose one class. A label that is no class is left out."""

    def __init__(self, description: Description) -> None:
        self._description = description
        classes = description.classes
        self._counts = np.zeros((3, classes), np.int64)
        has_confusion = classes <= MAX_CLASSES_IN_CONFUSION
        self._confusion = np.zeros((classes, classes), np.int64) if has_confusion else None

    def add(self, outputs: Array, labels: Array) -> None:
        classes = self._description.classes
        is_class = (labels >= 0) & (labels < classes)
        true, chosen = labels[is_class], outputs.argmax(axis=-1)[is_class]
        for counts, found in zip(self._counts, (true[true == chosen], chosen, true), strict=True):
            counts += np.bincount(found, minlength=classes)
        if self._confusion is not None:
            np.add.at(self._confusion.ravel(), true.astype(np.int64) * classes + chosen, 1)

    def totals(self, ranks: Communicator) -> Totals:
        hits, chosen, support = ranks.all_reduce(self._counts)
        confusion = None if self._confusion is None else ranks.all_reduce(self._confusion)
        accuracy = float(_ratio(hits.sum(), support.sum()))
        return Totals({"accuracy": accuracy}, _per_class(hits, chosen, support), confusion)


class _Classes(_Choices):
    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self._ranking = _Ranking(description.classes)

    def add(self, outputs: Array, labels: Array) -> None:
        super().add(outputs, labels)
        truth = labels[:, None] == np.arange(self._description.classes)
        counted = truth.any(axis=1)
        self._ranking.add(values_of(outputs, self._description)[counted], truth[counted])

    def totals(self, ranks: Communicator) -> Totals:
        totals = super().totals(ranks)
        totals.per_class["auroc"] = self._ranking.areas(ranks)
        totals.overall.update({name: _mean(totals.per_class[name]) for name in ("f1", "auroc")})
        return totals


class _Masks(_Choices):
    """Dice is F1 over the places of all samples. Its mean leaves out class 0, the background."""

    def totals(self, ranks: Communicator) -> Totals:
        totals = super().totals(ranks)
        dice = totals.per_class["dice"] = totals.per_class.pop("f1")
        totals.overall["dice"] = _mean(dice[1:])
        return totals


class _Labels:
    """A sample is accurate if all of its labels are."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._counts = np.zeros((3, description.classes), np.int64)
        self._accurate_and_all = np.zeros(2, np.int64)
        self._ranking = _Ranking(description.classes)

    def add(self, outputs: Array, labels: Array) -> None:
        truth, chosen = labels != 0, decisions_of(outputs, self._description)
        self._counts += np.sum([truth & chosen, chosen, truth], axis=1)
        self._accurate_and_all += (truth == chosen).all(axis=1).sum(), len(truth)
        self._ranking.add(values_of(outputs, self._description), truth)

    def totals(self, ranks: Communicator) -> Totals:
        per_class = _per_class(*ranks.all_reduce(self._counts))
        per_class["auroc"] = self._ranking.areas(ranks)
        accuracy = float(_ratio(*ranks.all_reduce(self._accurate_and_all)))
        means = {name: _mean(per_class[name]) for name in ("f1", "auroc")}
        return Totals({"accuracy": accuracy, **means}, per_class)


class _Numbers:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._sums = np.zeros((5, description.classes))

    def add(self, outputs: Array, labels: Array) -> None:
        errors = values_of(outputs, self._description) - labels
        # About the training mean, the squares lose no digits to a large offset.
        centred = labels - np.array(self._description.target_mean)
        terms = np.ones_like(errors), abs(errors), errors**2, centred, centred**2
        self._sums += np.sum(terms, axis=1)

    def totals(self, ranks: Communicator) -> Totals:
        count, *sums = ranks.all_reduce(self._sums)
        mae, mse, mean, mean_square = _ratio(np.array(sums), count)
        r2 = 1 - _ratio(mse, mean_square - mean**2)
        per_class = {"mae": mae, "rmse": np.sqrt(mse), "r2": r2}
        return Totals({name: _mean(values) for name, values in per_class.items()}, per_class)


class _Ranking:
    """The area under each class's ROC curve: how often a positive outscores a negative."""

    def __init__(self, classes: int) -> None:
        self._scores = [np.empty((0, classes), np.float32)]
        self._truths = [np.empty((0, classes), bool)]

    def add(self, scores: Array, truth: Array) -> None:
        self._scores.append(scores)
        self._truths.append(truth)

    def areas(self, ranks: Communicator) -> Array:
        scores, truth = np.concatenate(self._scores).T, np.concatenate(self._truths).T
        # Only the positives travel. Each rank compares them with its own negatives.
        own = [row[is_true] for row, is_true in zip(scores, truth, strict=True)]
        wins_and_pairs = np.zeros((2, len(scores)))
        for index, parts in enumerate(zip(*ranks.all_gather_objects(own), strict=True)):
            positives, negatives = np.concatenate(parts), np.sort(scores[index][~truth[index]])
            below = np.searchsorted(negatives, positives, "left").sum()
            not_above = np.searchsorted(negatives, positives, "right").sum()
            wins_and_pairs[:, index] = (below + not_above) / 2, len(positives) * len(negatives)
        return _ratio(*ranks.all_reduce(wins_and_pairs))


def _per_class(hits: Array, chosen: Array, support: Array) -> dict[str, Array]:
    return {
        "precision": _ratio(hits, chosen),
        "recall": _ratio(hits, support),
        "f1": _ratio(2 * hits, chosen + support),
        "support": support,
    }


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def _mean(values: Array) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
