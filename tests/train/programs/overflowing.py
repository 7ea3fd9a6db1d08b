"""A model that overflows on one rank at chosen steps, and a program that watches it train.

Usage: overflowing.py JSON, where JSON maps each run's name to its overrides of digits.yaml.
Every rank saves all its state before the first step and after each, to NAME-rank-N.npz.
"""

import json
import sys

import numpy as np

import distnet as dn
from distnet import functions as F
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

CULPRIT = 1
BACKWARD_OVERFLOW = 1
FORWARD_OVERFLOW = 3


class Overflowing(dn.nn.Module):
    def __init__(self, shape, classes):
        self.net = dn.models.convnet(shape, classes, widths=[8])

    def __call__(self, x):
        step = dn.context().step
        if step is None or dn.comm.world().rank != CULPRIT:
            return self.net(x)
        # This one reaches the loss and the batch's statistics.
        x = F.where(step == FORWARD_OVERFLOW, float("inf"), x)
        logits = self.net(x).astype(dn.DType.float32)
        # This one adds zero, so only the gradients show it.
        steepness = F.where(step == BACKWARD_OVERFLOW, 3e38, 0.0)
        return logits + (logits - F.stop_gradient(logits)) * steepness


def history(overrides):
    """Each variable's values, stacked over time."""
    experiment = prepare("digits.yaml", overrides)
    step = TrainingStep(experiment)
    step.load()
    values = {
        f"{owner}.{name}": (variable, [variable.numpy()])
        for owner, variables in experiment.state().items()
        for name, variable in variables.items()
    }
    for _ in range(experiment.total_steps):
        step.run()
        for variable, so_far in values.values():
            so_far.append(variable.numpy())
    return {name: np.stack(so_far) for name, (_, so_far) in values.items()}


def main(runs):
    with dn.comm.job() as world:
        for name, overrides in runs.items():
            overrides = [*overrides, f"model={__file__}:Overflowing", f"out={name}"]
            np.savez(f"{name}-rank-{world.rank}.npz", **history(overrides))
            dn.train("digits.yaml", overrides)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
