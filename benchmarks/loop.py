"""What the training loop adds to a step: ``distnet train`` over ``distnet time``, in turn.

Both run the same config, so both include its augmentation; ``--bare`` takes that out of
``distnet time``. The loop's time is the mean over all logged steps after the first fifth, from
``samples_per_s`` in ``metrics.jsonl``. It covers logging and shuffling, but not evaluation.

In place of a config, ``gpt2`` or another workload of `benchmarks.language` trains on packed text.
"""

import argparse
import json
import math
import statistics
import sys
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import DISTNET, distnet_time, parser_for, run, say, spread
from benchmarks.transformer_workloads import TRANSFORMERS, settings_for

MIN_STEPS = 30


def loop_samples_per_s(settings: list[str], steps: int) -> float:
    with TemporaryDirectory() as out:
        own = f"out={out}", f"train.steps={steps}", "train.eval_every=null"
        run(*DISTNET, "train", *settings, *own)
        lines = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    logged = [line for line in lines if "samples_per_s" in line]
    # The last line may follow a shorter interval, and the host reads it without the usual lag.
    intervals = [pair for pair in pairwise(logged[:-1]) if pair[0]["step"] >= steps / 5]
    if not intervals:
        sys.exit(f"{steps} steps log too few lines. Raise --seconds, or lower train.log_every.")
    return statistics.harmonic_mean([later["samples_per_s"] for _, later in intervals])


def play_round(settings: list[str], arguments: argparse.Namespace) -> float:
    """The time of a step in training, over its time alone."""
    report = distnet_time(*settings, *["data.augment=[]"] * arguments.bare)
    step_ms = report["step_ms"]
    steps = max(MIN_STEPS, math.ceil(1e3 * arguments.seconds / step_ms))
    ratio = report["samples_per_s"] / loop_samples_per_s(settings, steps)
    say(f"time {step_ms:.3f} ms, train {step_ms * ratio:.3f} ms in {steps} steps")
    return ratio


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of training in each round")
    parser.add_argument("--bare", action="store_true", help="compare with no augmentation")
    arguments = parser.parse_intermixed_args()

    with TemporaryDirectory() as folder:
        settings = [arguments.config]
        if arguments.config in TRANSFORMERS:
            settings = settings_for(arguments.config, Path(folder))
        settings += arguments.overrides
        ratios = [play_round(settings, arguments) for _ in range(arguments.rounds)]
    say(f"{arguments.config}: a step in training takes {spread(ratios)} times as long")


if __name__ == "__main__":
    main()
