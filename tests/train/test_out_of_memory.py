"""A step that is too large for the device is refused with settings under which it runs."""

import re

import pytest

# Leaves little of the device's memory, from outside the product, and then runs the command.
CRAMPED = """
import resource, sys
from distnet.cli import main

if "device=cuda" in sys.argv:
    import cupy
    ballast = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - 3 * 2**29)
else:
    resource.setrlimit(resource.RLIMIT_AS, (3 * 2**29, 3 * 2**29))
main()
"""
LARGE = (
    "train",
    "digits.yaml",
    "model={name: convnet, widths: [64]}",
    "data={name: synthetic, shape: [128, 128, 1], samples: 512}",
    "precision=fp32",
    "train.batch_size=256",
    "train.steps=1",
)


@pytest.mark.parametrize("norm_group", ["8", "batch"])
def test_the_micro_batch_that_is_named_fits(run_ranks, device, norm_group):
    command = ("-c", CRAMPED, *LARGE, f"device={device}", f"train.norm_group={norm_group}")
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    errors = run_ranks(1, *command, code=2, env=threads).stderr
    assert "A step with 256 samples at once does not fit." in errors
    advice = re.findall(r"train\.\w+=\d+", errors)
    assert len(advice) == (2 if norm_group == "batch" else 1)
    assert "Trained 1 step" in run_ranks(1, *command, *advice, env=threads).stdout
