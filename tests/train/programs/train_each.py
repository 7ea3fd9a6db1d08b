"""Trains several runs in one launch. Every rank saves its own final state to NAME/rank-N.npz.

Usage: train_each.py JSON, where JSON maps each run's name to its config and overrides.
"""

import gc
import json
import sys

import numpy as np

import distnet as dn
from distnet.cli import OBJECTS_PER_COLLECTION


def main(runs):
    for name, (config, *overrides) in runs.items():
        result = dn.train(config, [*overrides, f"out={name}"])
        np.savez(result.out / f"rank-{dn.comm.world().rank}.npz", **result.model.state())


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    main(json.loads(sys.argv[1]))
