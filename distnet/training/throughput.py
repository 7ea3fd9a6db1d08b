"""A run's speed in the units that suit its data."""

from __future__ import annotations

from distnet.training.experiment import Experiment
from distnet.training.step import TrainingStep


def rates_of(experiment: Experiment, step: TrainingStep, samples_per_s: float) -> dict[str, float]:
    """Samples a second. For text also tokens a second, and ``mfu`` where the GPU's peak is known.

    That is the model FLOPs utilisation: the operations of products and attention, over the GPU's
    peak for dense products in half precision.
    """
    rates = {"samples_per_s": round(samples_per_s, 1)}
    if (tokens := experiment.data.tokens_per_sample) is None:
        return rates
    rates["tokens_per_s"] = round(samples_per_s * tokens, 1)
    if (peak := experiment.device.peak_flops) and experiment.precision.is_half:
        steps_per_s = samples_per_s / experiment.config.train.batch_size
        rates["mfu"] = round(steps_per_s * step.flops / peak, 4)
    return rates
