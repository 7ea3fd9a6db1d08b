"""Seconds from the command to the end of the first step, with empty caches and with warm ones.

The clock runs outside the process. It starts before ``distnet train`` does, and stops when the
first step's loss has reached ``metrics.jsonl``. A cold run gets empty folders for the caches of
distnet, CUDA, CuPy and PyTorch; the warm run that follows finds them filled. The operating system's
file cache is left alone, so the first run after a boot also pays for reading the libraries.
On CUDA, PyTorch's figure includes four more steps, since the peer answers after its warm-up.
A language model reads text that was packed beforehand.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import (
    DISTNET,
    PEER,
    TRANSFORMER_PEER,
    WORKLOADS,
    config_of,
    environment,
    parser_for,
    say,
    spread,
)
from benchmarks.transformer_workloads import TRANSFORMERS, settings_for

POLL_SECONDS = 0.005


def seconds_to_first_line(command: Sequence[str], env: Mapping[str, str], path: Path) -> float:
    """The time until ``command`` has written a whole line to ``path``. It is then stopped."""
    started = time.perf_counter()
    with (
        path.with_name("stdout").open("w") as stdout,
        path.with_name("stderr").open("w") as stderr,
        subprocess.Popen(command, env=env, stdout=stdout, stderr=stderr) as process,
    ):
        while True:
            has_ended = process.poll() is not None
            if path.exists() and "\n" in path.read_text():
                process.kill()
                return time.perf_counter() - started
            if has_ended:
                sys.exit(f"No step was taken:\n{path.with_name('stderr').read_text()}")
            time.sleep(POLL_SECONDS)


def command_and_output(
    arguments: argparse.Namespace, settings: Sequence[str], out: Path
) -> tuple[list[str], Path]:
    """A command that takes one step in the new folder ``out``, and the file that shows it."""
    out.mkdir()
    if arguments.peer:
        peer = TRANSFORMER_PEER if arguments.workload in TRANSFORMERS else PEER
        command = [*peer, arguments.workload, arguments.peer, "--device", arguments.device]
        return command, out / "stdout"
    command = [*DISTNET, "train", *settings, f"out={out}"]
    command += [f"device={arguments.device}", "train.steps=1", "train.log_every=1"]
    return command, out / "metrics.jsonl"


def time_rounds(arguments: argparse.Namespace, settings: Sequence[str]) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {"empty caches": [], "warm caches": []}
    for _ in range(arguments.rounds):
        with TemporaryDirectory() as name:
            folder = Path(name)
            for number, (state, values) in enumerate(seconds.items()):
                command, watched = command_and_output(arguments, settings, folder / f"run-{number}")
                values.append(seconds_to_first_line(command, environment(folder), watched))
                say(f"{state}: {values[-1]:.2f} s")
    return seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workload", choices=[*WORKLOADS, *TRANSFORMERS], default="resnet50")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--peer", choices=["eager", "compiled"], help="time PyTorch in this mode instead"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for distnet")
    arguments = parser.parse_intermixed_args()

    with TemporaryDirectory() as folder:
        settings = [config_of(arguments.workload)]
        if arguments.workload in TRANSFORMERS:
            settings = settings_for(arguments.workload, Path(folder))
        seconds = time_rounds(arguments, [*settings, *arguments.overrides])
    who = f"PyTorch {arguments.peer}" if arguments.peer else "distnet"
    for state, values in seconds.items():
        say(f"{who}, first {arguments.workload} step with {state}: {spread(values, '.2f')} s")


if __name__ == "__main__":
    main()
