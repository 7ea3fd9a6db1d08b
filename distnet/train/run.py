"""The steps and evaluations of one job, up to the end of its run or an agreed stop."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distnet import comm
from distnet.errors import Failed, Refused
from distnet.formats.safetensors import save_model
from distnet.train.batches import TrainingBatches
from distnet.train.checkpoints.store import Store
from distnet.train.evaluation import evaluation_in_training
from distnet.train.experiment import Experiment
from distnet.train.first_values import calibrate, share_given_values
from distnet.train.folder import RunFolder, cannot_write
from distnet.train.listeners import Listeners
from distnet.train.logs import logger
from distnet.train.monitor import Monitor
from distnet.train.progress import Progress
from distnet.train.resuming import Start
from distnet.train.saving import Saver, describe_model
from distnet.train.standing import BROKEN_SAMPLE_ADVICE, Standing
from distnet.train.step import TrainingStep
from distnet.train.summary import introduction, summary_of
from distnet.train.tables import counted
from distnet.train.usage import Usage


class Run:
    """Gives the model its first values, which a checkpoint may replace. Next comes `plan`."""

    def __init__(
        self, experiment: Experiment, folder: RunFolder, store: Store, listeners: Listeners
    ) -> None:
        self._experiment = experiment
        self._folder = folder
        self._store = store
        self._listeners = listeners
        self._standing = Standing()
        self._bad_sample: Refused | None = None
        self._seconds_per_rank: list[dict[str, float]] = []

        started = time.perf_counter()
        with experiment.ranks.agreed():
            self._batches = TrainingBatches(experiment)
            with experiment.active():
                calibrate(experiment)
        share_given_values(experiment)
        self._setup_seconds = time.perf_counter() - started

    def plan(self) -> None:
        self._step = TrainingStep(self._experiment, self._batches)
        started = time.perf_counter()
        self._evaluation = evaluation_in_training(self._experiment)
        self._setup_seconds += time.perf_counter() - started

    def read_data(self, first_step: int) -> None:
        """All ranks call this together."""
        self._batches.load(first_step)
        self._evaluation.load()

    def complete(self, start: Start, job_started: float) -> dict[str, Any]:
        """Train from ``start`` until the run is finished or stopped, and give its summary.

        The time limit counts from ``job_started``, a reading of ``time.monotonic``.
        """
        experiment, self._standing = self._experiment, start.standing
        logger.info(introduction(experiment))
        for note in experiment.notes if start.standing.step == 0 else ():
            logger.info(note)
        self._step.resume_at(start.standing.step)
        self._saver = Saver(experiment, self._folder, self._store, start)
        try:
            self._load()
            is_finished = self._train(job_started)
            self._saver.close()
            self._listeners.close()
            if is_finished:
                _adopt_averages(experiment)
            summary = self._summary("finished" if is_finished else "stopped")
            with experiment.ranks.agreed(), comm.busy("saving the model"):
                if is_finished and experiment.ranks.rank == 0:
                    self._save_model()
                self._folder.write_summary(summary)
        except Failed as error:
            # Any other error ends the job at once, without waiting for a slow disk.
            self._saver.close()
            with suppress(Failed):
                self._folder.write_summary(self._summary("failed") | {"error": str(error)})
            raise
        if not is_finished:
            logger.info(
                f"Stopped at step {summary['steps']}, which is saved in "
                f"{self._store.name_of(summary['steps'])}. The same command goes on from there."
            )
        return experiment.ranks.broadcast_object(summary)

    @property
    def _is_over(self) -> bool:
        experiment, standing = self._experiment, self._standing
        is_at_end = standing.step == experiment.total_steps
        return is_at_end or standing.is_out_of_patience(experiment.config.train.early_stopping)

    def _load(self) -> None:
        experiment = self._experiment
        self._step.load()
        self._saver.get_ready(experiment.total_steps - self._standing.step)
        experiment.device.synchronize()
        experiment.ranks.barrier()

    def _train(self, job_started: float) -> bool:
        """Take the steps and save their outcome, and say whether that finishes the run."""
        experiment, step, standing = self._experiment, self._step, self._standing
        ranks, total_steps = experiment.ranks, experiment.total_steps
        clock_zero = time.perf_counter() - standing.train_seconds - self._setup_seconds

        def timed() -> Standing:
            seconds = time.perf_counter() - clock_zero - self._evaluation.compile_seconds
            return replace(standing, train_seconds=seconds)

        with (
            Progress(total_steps, enabled=ranks.rank == 0) as progress,
            self._saver.rescuing(step, timed),
        ):
            usage = Usage(self._batches, experiment.readers.workers)
            monitor = Monitor(experiment, step, self._folder, progress, self._listeners, usage)
            try:
                # An earlier job may have stopped in an evaluation, at a bad sample.
                self._evaluate_if_due(monitor)
                while not (self._is_over or self._bad_sample or ranks.granted("stop")):
                    step.run()
                    standing.step = step.steps_taken
                    monitor.after_step()
                    self._evaluate_if_due(monitor)
                    if not (self._is_over or self._bad_sample):
                        self._ask_to_stop_if_due(job_started)
                        self._saver.after(step, monitor, timed)
                monitor.catch_up(standing.step)
                is_finished = self._is_over
                if is_finished and not standing.is_evaluated:
                    self._evaluate(monitor, is_last=True)
            finally:
                standing.train_seconds = timed().train_seconds
        self._seconds_per_rank = usage.per_rank(ranks)

        if is_finished and standing.step < total_steps:
            logger.info(
                f"Finishing early: {counted(standing.evaluations_since_best, 'evaluation')} in a "
                f"row brought no better {experiment.config.train.best_by}."
            )
        # A job that finds the last checkpoint does not evaluate again, so this comes before it.
        self._write_evaluation()
        self._saver.finish(step, monitor, standing)
        with ranks.agreed():
            if fault := self._bad_sample or self._batches.fault:
                raise Failed(f"{fault}\nStep {standing.step} is saved. {BROKEN_SAMPLE_ADVICE}")
        return is_finished

    def _evaluate_if_due(self, monitor: Monitor) -> None:
        """The one that follows the last step is not among these."""
        experiment, step = self._experiment, self._standing.step
        period = (experiment.config.train.eval_every or 0) * experiment.sampler.steps_per_epoch
        is_due = period and step % period == 0 and 0 < step < experiment.total_steps
        if is_due and not self._standing.is_evaluated:
            self._evaluate(monitor)

    def _evaluate(self, monitor: Monitor, is_last: bool = False) -> None:
        try:
            evaluated = {"step": self._standing.step, **monitor.evaluate(self._evaluation)}
        except Refused as refusal:
            self._bad_sample = refusal
            return
        self._standing.note(evaluated, self._experiment.config.train.best_by)
        if is_last:
            monitor.check_outcome(evaluated)
        self._saver.offer_best(evaluated)

    def _write_evaluation(self) -> None:
        if (details := self._evaluation.details()) and self._standing.last:
            self._folder.write_evaluation({"step": self._standing.last["step"], **details})

    def _ask_to_stop_if_due(self, job_started: float) -> None:
        ranks, limit = self._experiment.ranks, self._experiment.config.train.time_limit
        is_late = limit and time.monotonic() - job_started >= limit.total_seconds()
        if ranks.rank == 0 and (is_late or self._folder.fault):
            ranks.ask("stop")

    def _summary(self, state: str) -> dict[str, Any]:
        best, seconds = self._saver.best, self._seconds_per_rank
        return summary_of(self._experiment, state, self._standing, best, seconds)

    def _save_model(self) -> None:
        experiment, path = self._experiment, self._folder.model_path
        try:
            save_model(path, experiment.model.state(), describe_model(experiment))
        except OSError as error:
            raise cannot_write(path, error) from error


def _adopt_averages(experiment: Experiment) -> None:
    """A finished model is the one that was evaluated. The checkpoint keeps the trained weights."""
    variables = experiment.model.variables()
    for name, average in experiment.optimizer.averages().items():
        variables[name].assign(average)
