"""The share of its undisturbed speed that a job keeps when it loses a rank every minute.

    python -m benchmarks.failures local
    python -m benchmarks.failures ray

The job has the default settings and --max-restarts. It first trains undisturbed. Then one rank
after another is killed, once in each period. The undisturbed speed is that of the first stretch
and of each period's second half together, so a machine whose speed drifts affects both alike.
Ray runs in a sandbox, which needs root.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.harness import DISTNET, config_of, environment, parser_for, say
from distnet.comm.discovery import LAUNCHERS

POLL_SECONDS = 0.05
MAX_SILENCE_SECONDS = 180
# Kills are spread over this share of a period, so that they keep no step with the saves.
JITTER = 0.1


class Progress:
    """Watches a run's metrics, and notes when each step first appears there."""

    def __init__(self, out: Path, job: subprocess.Popen, log: Path) -> None:
        self._metrics, self._job, self._log = out / "metrics.jsonl", job, log
        self._started = time.monotonic()
        self.times: list[float] = []
        self.steps: list[int] = []

    def watch_until(self, moment: float) -> None:
        while (now := time.monotonic()) < moment:
            is_silent = now > (self.times or [self._started])[-1] + MAX_SILENCE_SECONDS
            if is_silent or self._job.poll() is not None:
                sys.exit(f"The job does not train:\n{self._log.read_text()}")
            with suppress(OSError, IndexError, ValueError):
                step = json.loads(self._metrics.read_text().splitlines()[-1])["step"]
                if step > max(self.steps[-1:], default=0):
                    self.times.append(now)
                    self.steps.append(step)
            time.sleep(POLL_SECONDS)

    def await_new_step(self) -> float:
        """Wait for a step beyond all earlier ones, and give its time."""
        known = len(self.steps)
        while len(self.steps) == known:
            self.watch_until(time.monotonic() + POLL_SECONDS)
        return self.times[-1]

    def steps_between(self, start: float, end: float) -> float:
        first, last = np.interp([start, end], self.times, self.steps)
        return float(last - first)


@contextmanager
def running(command: Sequence[str], launcher: str, log: Path) -> Iterator[subprocess.Popen]:
    with log.open("w") as output:
        if launcher == "ray":
            from tests.clusters.ray_cluster import RayCluster, ray_sandbox

            with ray_sandbox() as sandbox:
                RayCluster(sandbox).grow_to(2)
                search_path = {"PYTHONPATH": environment()["PYTHONPATH"]}
                yield sandbox.start(*command, stdout=output, env=search_path)
            return
        with subprocess.Popen(command, env=environment(), stdout=output, stderr=output) as job:
            try:
                yield job
            finally:
                job.terminate()


def kill_rank(rank: int, out: Path) -> None:
    """Kill a rank of the job that writes to ``out``, which its command line names."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if tuple(words[1:3]) == DISTNET[1:] and any(str(out) in word for word in words):
            variables = process.environ()
            if any(variables.get(each.rank_variable) == str(rank) for each in LAUNCHERS[:2]):
                return process.kill()
    sys.exit(f"Rank {rank} is not running.")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("launcher", choices=["local", "ray"])
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--config", default=config_of("resnet20"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--period", type=float, default=60, help="seconds for each kill")
    arguments = parser.parse_intermixed_args()
    period, kills, draws = arguments.period, arguments.kills, random.Random(0)

    with TemporaryDirectory() as name:
        out, log = Path(name, "run"), Path(name, "log")
        command = [*DISTNET, "train", arguments.config, "device=cpu", "train.norm_group=16"]
        command += ["train.steps=100000000", *arguments.overrides]
        # On Ray, a plain path would get its metrics only every few seconds.
        command.append(f"out={out.as_uri() if arguments.launcher == 'ray' else out}")
        command += [f"--launcher={arguments.launcher}", f"--workers={arguments.ranks}"]
        with running([*command, f"--max-restarts={kills}"], arguments.launcher, log) as job:
            progress = Progress(out, job, log)
            first = progress.await_new_step()
            progress.watch_until(first + period / 2)
            begin = progress.await_new_step()
            starts = [begin + number * period for number in range(kills)]
            for number, start in enumerate(starts):
                progress.watch_until(start + draws.uniform(0, JITTER * period))
                kill_rank((number + 1) % arguments.ranks, out)
            progress.watch_until(begin + kills * period)
            progress.await_new_step()
        rescues = log.read_text().count("has saved step")

    calm = [(first, begin), *((start + period / 2, start + period) for start in starts)]
    speed = sum(progress.steps_between(*span) for span in calm) / sum(b - a for a, b in calm)
    before = progress.steps_between(first, begin) / (begin - first)
    say(f"Undisturbed: {speed:.2f} steps/s ({before:.2f} before the first kill)")
    for number, start in enumerate(starts):
        lost = period - progress.steps_between(start, start + period) / speed
        say(f"Killing rank {(number + 1) % arguments.ranks} cost {lost:.1f} s")
    say(f"A survivor saved the last step after {rescues} of {kills} kills")
    disturbed = progress.steps_between(begin, begin + kills * period) / (kills * period)
    say(
        f"With a kill every {period:g} s: {disturbed:.2f} steps/s, which is "
        f"{disturbed / speed:.1%} ({disturbed / before:.1%} of the speed before the first kill)"
    )


if __name__ == "__main__":
    main()
