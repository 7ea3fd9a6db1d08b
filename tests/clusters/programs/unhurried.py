"""The zoo's convnet, whose ranks rest at each step.

A run that only waits to be disturbed would otherwise take the cores from the cluster's daemons.
"""

import time

import distnet as dn
from distnet.training.step import TrainingStep

REST_SECONDS = 0.05
run = TrainingStep.run


def rested(self):
    time.sleep(REST_SECONDS)
    return run(self)


if dn.comm.world().size > 1:
    TrainingStep.run = rested


def convnet(shape, classes, widths, dropout):
    return dn.models.convnet(shape, classes, widths=widths, dropout=dropout)
