"""How soon a job ends after one of its ranks fails, and what watching for that costs.

ending: ``distnet train`` runs on two ranks under mpirun. Once it logs steps, a signal kills a rank,
freezes it, or runs a handler in its model file that raises or sleeps. The clock stops when the
launcher and both ranks have gone.

cost: run this under mpirun. The watchdog's share is the processor time of its thread while the
ranks train. The check of calls is the median gain in time from a short run of steps without it to
the next run with it.
"""

import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import DISTNET, environment, parser_for, say
from distnet import comm
from distnet.launch.mpiexec import local_launcher
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

TIMEOUT = 5
POLL_SECONDS = 0.01
STEPS_IN_A_RUN = 3
FAULTS = {
    "killed": signal.SIGKILL,
    "raising": signal.SIGUSR2,
    "frozen": signal.SIGSTOP,
    "stuck": signal.SIGALRM,
}
MODEL = """
import os, pathlib, signal, time
import distnet as dn

def make(shape, classes):
    signal.signal(signal.SIGUSR2, lambda *_: 1 / 0)
    signal.signal(signal.SIGALRM, lambda *_: time.sleep(1e6))
    pathlib.Path(f"pid-{dn.comm.world().rank}").write_text(str(os.getpid()))
    return dn.models.convnet(shape, classes)
"""


def is_running(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def time_ending(folder: Path, fault: str, rank: int, overrides: list[str]) -> None:
    (folder / "net.py").write_text(MODEL)
    command = [*local_launcher(2).words, *DISTNET, "train", "digits.yaml", "model=net.py:make"]
    command += ["train.steps=10000000", "train.eval_every=null", "out=run", *overrides]
    metrics, log = folder / "run/metrics.jsonl", folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, f"comm.timeout={TIMEOUT}s"],
            cwd=folder,
            env=environment(),
            stdout=output,
            stderr=output,
        ) as job,
    ):
        while not (metrics.exists() and metrics.stat().st_size):
            if job.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(POLL_SECONDS)
        pids = [int((folder / f"pid-{each}").read_text()) for each in range(2)]
        earlier, started = log.read_text(), time.monotonic()
        os.kill(pids[rank], FAULTS[fault])
        while job.poll() is None or any(map(is_running, pids)):
            time.sleep(POLL_SECONDS)
        seconds = time.monotonic() - started
    lines = log.read_text().removeprefix(earlier).splitlines()
    report = [line for line in lines if line.strip() and not line.startswith(("  ", "step "))]
    say(f"rank {rank} {fault}: {seconds:.1f} s, exit {job.returncode}, {len(report)} lines")
    say(f"    {next((line for line in report if str(pids[rank]) in line), report[0])}")


def measure_cost(config: str, overrides: list[str], rounds: int) -> None:
    with comm.job() as world:
        if world.size == 1:
            sys.exit("A lone process has no watchdog. Start this with mpirun -n 2.")
        experiment = prepare(config, overrides)
        step = TrainingStep(experiment)
        step.load()
        [thread] = (each for each in threading.enumerate() if each.name == "distnet-watchdog")
        clock = time.pthread_getcpuclockid(thread.ident)

        checked = step.replays
        unchecked = {getattr(each, "_program", each): count for each, count in checked.items()}

        def seconds_for(replays: dict) -> float:
            step.replays = replays
            world.barrier()
            started = time.perf_counter()
            for _ in range(STEPS_IN_A_RUN):
                step.run()
            experiment.device.synchronize()
            return time.perf_counter() - started

        started, spent = time.perf_counter(), time.clock_gettime(clock)
        pairs = [(seconds_for(unchecked), seconds_for(checked)) for _ in range(rounds)]
        share = (time.clock_gettime(clock) - spent) / (time.perf_counter() - started)
        step_ms = 1e3 * statistics.median(without for without, _ in pairs) / STEPS_IN_A_RUN
        gain = statistics.median(with_it / without - 1 for without, with_it in pairs)
        if world.rank == 0:
            say(
                f"A step takes {step_ms:.2f} ms. The watchdog's thread takes {share:.2%} of the "
                f"time, and the check of calls adds {gain:.2%}."
            )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("measure", choices=["ending", "cost"])
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--ranks", nargs="+", type=int, default=[0, 1], help="the culprits")
    parser.add_argument("--config", default="digits.yaml", help="for cost")
    parser.add_argument("--rounds", type=int, default=500, help="for cost")
    arguments = parser.parse_intermixed_args()
    if arguments.measure == "cost":
        measure_cost(arguments.config, arguments.overrides, arguments.rounds)
        return
    say(f"comm.timeout is {TIMEOUT} s.")
    for fault in arguments.faults:
        for rank in arguments.ranks:
            with TemporaryDirectory() as folder:
                time_ending(Path(folder), fault, rank, arguments.overrides)


if __name__ == "__main__":
    main()
