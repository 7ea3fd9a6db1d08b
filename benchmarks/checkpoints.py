"""What checkpoints cost a run: the stall for ResNet-50's, and memory over many steps.

stall: trains ResNet-50 with every step logged. A checkpoint's stall is the time by which the steps
around it, together, exceed as many median steps. The same sum just before it shows the noise.

memory: trains a tiny model for 100,000 steps, with evaluations and checkpoints, and reads the
resident memory of each rank from Linux's /proc at each tenth of the run.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks.harness import DISTNET, config_of, environment, parser_for, run, say
from benchmarks.kills import descendants, is_rank
from distnet.checkpoint.store import Store
from distnet.training.monitor import LAG_STEPS

CHECKPOINTS = 4
TINY = ("digits.yaml", "model=mlp", "train.batch_size=16", "train.eval_every=10")
POLL_SECONDS = 0.02


def measure_stall(out: Path, options: list[str], window: int) -> None:
    every = 2 * window + 4
    own = [f"checkpoint.every={every}", f"train.steps={CHECKPOINTS * every + window + 2}"]
    own += ["train.log_every=1", "checkpoint.keep=1000", f"out={out}"]
    run(*DISTNET, "train", config_of("resnet50"), *own, *options)

    batch_size = int(re.findall(r"batch_size: (\d+)", (out / "config.yaml").read_text())[0])
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    step_ms = [1e3 * batch_size / line["samples_per_s"] for line in lines if "loss" in line]
    median = statistics.median(step_ms)
    store = Store(out / "checkpoints")
    *saved, last = sorted(store.steps())
    say(f"A step takes {median:.1f} ms; a checkpoint is {store.path_of(last).stat().st_size:,} B.")
    for step in saved:
        # The host reads a GPU's metrics late, so a stall shows in slightly earlier steps.
        first = max(step - LAG_STEPS, 0)
        excess = [ms - median for ms in step_ms[first : first + window]]
        before = sum(ms - median for ms in step_ms[max(first - window, 0) : first])
        say(
            f"checkpoint of step {step}: {sum(excess):.1f} ms over {len(excess)} steps, "
            f"at most {max(excess):.1f} ms in one; the steps before it: {before:.1f} ms"
        )


def resident_mib(pid: int) -> float:
    [kib] = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def measure_memory(out: Path, options: list[str], steps: int, ranks: int) -> None:
    tenth, store = steps // 10, Store(out / "checkpoints")
    # The further steps keep the ranks alive for the last reading.
    own = [f"train.steps={steps + tenth}", f"checkpoint.every={max(tenth // 10, 1)}", f"out={out}"]
    command = [*DISTNET, "train", *TINY, *own, *options]
    readings: list[list[float]] = []
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment(), stdout=log, stderr=log) as job,
    ):
        while job.poll() is None and len(readings) < 10:
            time.sleep(POLL_SECONDS)
            if max(store.steps(), default=0) < (step := tenth * (len(readings) + 1)):
                continue
            pids = filter(is_rank, descendants(job.pid)) if ranks > 1 else [job.pid]
            with suppress(OSError, ValueError):
                readings.append(list(map(resident_mib, pids)))
                say(f"step {step}: {', '.join(f'{mib:.1f}' for mib in readings[-1])} MiB")
        if job.wait():
            log.seek(0)
            sys.exit(log.read())
    if len(readings) < 10:
        sys.exit("The run ended before the last reading. Raise --steps.")
    growth = max(late - early for early, late in zip(readings[0], readings[-1], strict=True))
    say(f"From step {tenth} to {steps}, a rank's memory grew by at most {growth:.1f} MiB.")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("measure", choices=["stall", "memory"])
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--window", type=int, default=30, help="steps that a save may last")
    parser.add_argument("--steps", type=int, default=100_000, help="for memory")
    arguments = parser.parse_intermixed_args()
    options = [*arguments.overrides, f"--workers={arguments.ranks}"]
    with TemporaryDirectory() as out:
        if arguments.measure == "stall":
            measure_stall(Path(out), options, arguments.window)
        else:
            measure_memory(Path(out), options, arguments.steps, arguments.ranks)


if __name__ == "__main__":
    main()
