"""Scores on the validation samples, each counted once on any number of ranks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from distnet import comm
from distnet.config.components import Component
from distnet.core.placement import even_share
from distnet.data import Split
from distnet.data.loader import parts_of
from distnet.data.samples import ArraySamples
from distnet.graph.node import Array
from distnet.tasks.ignoring import by_class_number
from distnet.tasks.metrics import Totals, metrics_for
from distnet.tasks.mistakes import Mistakes
from distnet.tasks.outputs import Inference, Outputs, Predictor

Scores = dict[str, Any]
"""``val_loss``, ``val_samples``, and ``val_`` before the name of each of the target's metrics."""


class Evaluation:
    """This rank's share of ``val``. Samples with the loss's ignored label count in no score."""

    def __init__(
        self,
        predictor: Predictor,
        val: Split,
        loss: Component,
        ranks: comm.Communicator,
        is_resident: bool = False,
    ) -> None:
        share = even_share(len(val), ranks.size, ranks.rank)
        self._parts = parts_of(val, share)
        self._description = predictor.description
        loss = by_class_number(loss, predictor.description)
        self._ignored = loss.options.get("ignore_label")
        self._ranks = ranks
        self._inference = Inference(predictor, self._parts, loss, is_resident) if share else None
        self._latest: tuple[Scores, Totals, Mistakes] | None = None

    @property
    def compile_seconds(self) -> float:
        return self._inference.compile_seconds if self._inference else 0.0

    def load(self) -> None:
        """Read the samples that are to be resident. All ranks call this together."""
        with self._ranks.agreed(), comm.busy("reading the data"):
            if self._inference:
                self._inference.load()

    def run(self) -> Scores:
        """The scores over all ranks, which call this together. A bad sample refuses them all."""
        tally = metrics_for(self._description)
        # A stop can make any evaluation the last. The pictures, which take time, wait for details.
        mistakes = Mistakes(self._parts[0], self._description)
        sums = np.zeros(3)
        with self._ranks.agreed(), comm.busy("evaluating"):
            for outputs in self._inference.run() if self._inference else ():
                labels = self._labels_of(outputs)
                tally.add(outputs.values, labels)
                mistakes.add(outputs, labels)
                sums[:2] += outputs.losses.sum(axis=0, dtype=np.float64)
                sums[2] += (labels >= 0).sum() if labels.ndim == 1 else len(labels)
        loss, weight, samples = self._ranks.all_reduce(sums).tolist()
        totals = tally.totals(self._ranks)
        scores = {
            "val_loss": loss / (weight or 1) if samples else math.nan,
            **{f"val_{name}": value for name, value in totals.overall.items()},
            "val_samples": round(samples),
        }
        self._latest = scores, totals, mistakes
        return scores

    @property
    def totals(self) -> Totals:
        """Those of the latest run."""
        assert self._latest is not None
        return self._latest[1]

    def details(self) -> dict[str, Any] | None:
        """All that the latest run has found, if there was one. All ranks call this together."""
        if self._latest is None:
            return None
        scores, totals, mistakes = self._latest
        return {
            "target": self._description.target,
            "class_names": self._description.class_names,
            "scores": scores,
            **totals.tables(),
            "worst": mistakes.of_all(self._ranks),
        }

    def _labels_of(self, outputs: Outputs) -> Array:
        """With -1 for the ignored one."""
        part, rows = self._parts[1], range(outputs.first, outputs.first + len(outputs.values))
        if isinstance(part, ArraySamples):
            labels = part.array[rows.start : rows.stop]
        else:
            labels = np.stack([part.read(row) for row in rows])
        if self._ignored is None:
            return labels
        return np.where(labels == self._ignored, -1, labels.astype(np.int32))
