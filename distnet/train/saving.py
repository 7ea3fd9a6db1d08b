"""When a run saves its checkpoints and its best model, without holding up its steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from datetime import timedelta
from typing import Any

from distnet import comm
from distnet.errors import Refused
from distnet.formats.safetensors import read_description, save_model
from distnet.train import checksums
from distnet.train.checkpoints.state import Snapshot, first_not_finite, snapshot, state_of
from distnet.train.checkpoints.store import Store
from distnet.train.checkpoints.writer import Writer
from distnet.train.experiment import Experiment
from distnet.train.folder import RunFolder, cannot_write
from distnet.train.logs import logger
from distnet.train.monitor import Monitor
from distnet.train.resuming import Start, details_of
from distnet.train.standing import Evaluated, Standing, is_better
from distnet.train.step import Metrics, TrainingStep

# A device's first snapshot has to pin host memory, which is slow, so a rehearsal does that. It
# comes before the first step if a checkpoint is due within twice this time. Otherwise it is
# spread over the steps after this time, and a short run pays nothing.
REHEARSAL_SECONDS = 30.0


class Saver:
    """Saves for a run in ``folder``. All ranks call its methods at the same points."""

    def __init__(
        self, experiment: Experiment, folder: RunFolder, store: Store, start: Start
    ) -> None:
        self._experiment = experiment
        self._folder = folder
        self._every = experiment.config.checkpoint.every
        state = state_of(experiment.model, experiment.optimizer, experiment.scaler)
        keep = experiment.config.checkpoint.keep
        self._writer = Writer(store, state, experiment.ranks, keep, folder.flush_metrics)
        self._saved_step = start.standing.step if start.has_checkpoint else None
        self._started = self._last_asked = time.monotonic()

        self.best = _kept_best(folder) if start.keeps_best else None
        """On rank 0, the evaluation of the best model. It may lie beyond the last checkpoint."""
        self._writing_best: Future[None] | None = None
        self._weights: Snapshot | None = None

        groups = state.values() if experiment.ranks.rank == 0 else [state["model"]]
        is_needed = self._every is not None and not experiment.device.is_synchronous
        self._unrehearsed = [x for group in groups for x in group.values() if is_needed]
        self._rehearsed: list[Snapshot] = []

    def get_ready(self, steps_left: int) -> None:
        """Prepare for a checkpoint that is due soon. The steps begin after this."""
        if isinstance(self._every, timedelta):
            is_soon = self._every.total_seconds() < 2 * REHEARSAL_SECONDS
        else:
            is_soon = self._every is not None and self._every < steps_left
        while is_soon and self._unrehearsed:
            self._rehearse()
        self._started = self._last_asked = time.monotonic()

    def offer_best(self, evaluated: Evaluated) -> None:
        """Keep the model that has just been evaluated, if it is the best."""
        experiment = self._experiment
        is_best = is_better(evaluated, self.best, experiment.config.train.best_by)
        if is_best and experiment.ranks.rank == 0:
            self._wait_for_best()
            averages = experiment.optimizer.averages()
            self.best, weights = evaluated, snapshot(experiment.model.variables() | averages)
            self._writing_best = self._writer.thread.submit(self._write_best, weights, evaluated)
            # A checkpoint of this step can share the copy, if that is of the weights being trained.
            self._weights = None if averages else weights

    def after(self, step: TrainingStep, monitor: Monitor, standing: Callable[[], Standing]) -> None:
        """Move a save on, or begin one that is due. More steps follow this one."""
        ranks, number, now = self._experiment.ranks, step.steps_taken, time.monotonic()
        is_due = ranks.granted("save") or (
            isinstance(self._every, int) and number % self._every == 0
        )
        if is_due or self._writer.has_ended():
            self._move_on(step, monitor)
        if is_due:
            self._unrehearsed.clear()
            self._rehearsed.clear()
            self._writer.begin(number, details_of(self._experiment, standing()), self._weights)
            self._last_asked = time.monotonic()
        elif self._unrehearsed and now - self._started > REHEARSAL_SECONDS:
            self._rehearse()
        self._weights = None

        period = self._every.total_seconds() if isinstance(self._every, timedelta) else math.inf
        if ranks.rank == 0 and now - self._last_asked >= period:
            # The clock starts again when the request is granted.
            self._last_asked = math.inf
            ranks.ask("save")

    def finish(self, step: TrainingStep, monitor: Monitor, standing: Standing) -> None:
        """Save the present state, and wait until it and the best model are safe."""
        self._move_on(step, monitor)
        self._writer.wait()
        step.check(standing.step, step.metrics_later()()._replace(stalled=0))
        if standing.step != self._saved_step:
            self._writer.begin(standing.step, details_of(self._experiment, standing), self._weights)
            # A state that may be beyond rescue is saved when asked for, but displaces no other.
            self._writer.publish(prune=_is_healthy(step.metrics_later()()))
            self._writer.wait()
        self._wait_for_best()
        with self._experiment.ranks.agreed():
            if self._folder.fault:
                raise self._folder.fault

    def close(self) -> None:
        self._writer.close()

    def _move_on(self, step: TrainingStep, monitor: Monitor) -> None:
        begun = self._writer.unpublished
        if begun is None:
            self._writer.wait()
            return
        monitor.catch_up(begun)
        later_metrics = step.metrics_later()

        def approve() -> bool:
            # Weights can be finite and still too large for any step to succeed.
            if _is_healthy(later_metrics()):
                return True
            logger.warning(f"Step {begun} is not saved, because the steps after it are skipped.")
            return False

        self._writer.publish(approve)

    def _rehearse(self) -> None:
        self._rehearsed.append(snapshot({"": self._unrehearsed.pop()}))
        if not self._unrehearsed:
            self._rehearsed.clear()

    def _wait_for_best(self) -> None:
        if self._writing_best is not None:
            with comm.busy("saving the best model"):
                wait([self._writing_best])
            self._writing_best.result()

    def _write_best(self, weights: Snapshot, evaluated: Evaluated) -> None:
        if first_not_finite(weights()):
            return
        description = describe_model(self._experiment) | {"evaluation": evaluated}
        try:
            save_model(self._folder.best_path, weights(), description)
        except OSError as error:
            self._folder.fault = cannot_write(self._folder.best_path, error)


def describe_model(experiment: Experiment) -> dict[str, Any]:
    """What is needed to rebuild the model and its preprocessing, and to know its data again."""
    section, dataset = experiment.config.model, experiment.dataset
    return {
        "model": section and replace(section, freeze=(), weights=None).as_section(),
        "model_shape": experiment.shape,
        "model_fingerprint": experiment.model_fingerprint,
        **dataset.description.as_json(),
        "trained_on": {
            "count": len(dataset.train) + len(dataset.val),
            "samples": checksums.training_samples(dataset),
            "glimpse": experiment.glimpse,
        },
    }


def _kept_best(folder: RunFolder) -> Evaluated | None:
    if folder.rank != 0 or not folder.best_path.exists():
        return None
    try:
        return read_description(folder.best_path).get("evaluation")
    except Refused as error:
        logger.warning(f"{error} The next evaluation's model replaces it.")
        return None


def _is_healthy(metrics: Metrics) -> bool:
    return math.isfinite(metrics.loss) and not metrics.stalled and not metrics.failures
