"""Up to 64 CPU ranks on several hosts with a delay between them: start, train, save and be killed.

    python -m benchmarks.many_ranks

For each number of ranks it gives the time until all have joined, the time of the check before each
step, and the time to the first step of a small network. The largest job then loses a rank, and has
to end with the same bits as one process. All ranks share this machine's cores, which the times
include. This needs root, iproute2 and the ``mpich`` extra.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.delayed_network import OWN_ADDRESS, Network, delayed_network
from benchmarks.failures import kill_rank
from benchmarks.harness import DISTNET, environment, parser_for, run, say
from benchmarks.link import OVER_TCP
from distnet.comm.discovery import Attempt
from distnet.launch.mpiexec import Mpiexec, hydra_program
from distnet.launch.relay import Relay

# A batch has 64 groups of batch norm, one for each rank of the largest job.
JOB = "digits.yaml", "device=cpu", "train.exact=true", "train.norm_group=2", "train.log_every=1"
STEPS, SAVE_EVERY = 30, 10
POLL_SECONDS = 0.02


def mpiexec(network: Network, ranks: int) -> list[str]:
    """The words that start ``ranks`` ranks, spread evenly over the hosts."""
    hosts = network.addresses[:ranks]
    shares = [f"{host}:{len(range(n, ranks, len(hosts)))}" for n, host in enumerate(hosts)]
    return [
        hydra_program("mpiexec.hydra"),
        *("-launcher", "ssh", "-launcher-exec", str(network.ssh), "-localhost", OWN_ADDRESS),
        *("-hosts", ",".join(shares), "-n", str(ranks)),
    ]


def time_meetings(network: Network, ranks: int) -> str:
    started = time.time()
    program = sys.executable, "-m", "benchmarks.meeting_ranks"
    found = json.loads(run(*mpiexec(network, ranks), *program))
    if found["hosts"] != min(ranks, len(network.addresses)):
        sys.exit(f"The ranks ran on {found['hosts']} hosts.")
    return (
        f"{ranks} ranks on {found['hosts']} hosts: joined after {found['joined'] - started:.1f} s; "
        f"the check before a step takes {found['meeting_ms']:.2f} ms"
    )


def train(network: Network, ranks: int, out: Path, kills: bool) -> None:
    """Train under the launcher that --workers and Slurm jobs have, with one restart."""
    log = out.with_suffix(".log")
    words = ["sh", "-c", 'exec "$@" >>"$0" 2>&1', str(log), *mpiexec(network, ranks)]
    relay = Relay(Mpiexec(words, signal.SIGKILL), OWN_ADDRESS)
    settings = f"train.steps={STEPS if kills else 1}", f"checkpoint.every={SAVE_EVERY}"
    command = [*DISTNET, "train", *JOB, *settings, f"out={out}"]

    def seconds_until(condition: Callable[[], bool], job: Future[int]) -> float:
        started = time.monotonic()
        while not condition():
            if job.done() and not condition():
                sys.exit(f"The job ended with {job.result()}:\n{log.read_text()}")
            time.sleep(POLL_SECONDS)
        return time.monotonic() - started

    def steps_taken() -> int:
        metrics = out / "metrics.jsonl"
        return metrics.read_text().count('"loss"') if metrics.exists() else 0

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(relay.run, command, lambda n: Attempt(out.name, n).as_variables(), 1)
        say(f"  First step after {seconds_until(lambda: steps_taken() > 0, job):.1f} s")
        if kills:
            seconds_until(lambda: any(out.rglob("step-*.h5")), job)
            kill_rank(ranks // 2, out)
            say(f"  Saved, and rank {ranks // 2} killed at step {steps_taken()}")
            seconds = seconds_until(lambda: "Resuming from" in log.read_text(), job)
            say(f"  Resumed {seconds:.1f} s after the kill")
        if job.result():
            sys.exit(f"The job ended with {job.result()}:\n{log.read_text()}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 16, 64])
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--delay", type=float, default=1, help="milliseconds, in each direction")
    arguments = parser.parse_args()
    os.environ.update(environment() | OVER_TCP, OMP_NUM_THREADS="1")
    # The ranks of one host share memory, as they would on a real one.
    del os.environ["MPIR_CVAR_NOLOCAL"]

    with (
        TemporaryDirectory() as name,
        delayed_network(arguments.hosts, arguments.delay / 1e3) as network,
    ):
        # This also fills the compiler's cache.
        alone = Path(name, "alone")
        run(*DISTNET, "train", *JOB, f"train.steps={STEPS}", f"out={alone}")
        for ranks in sorted(set(arguments.ranks)):
            say(time_meetings(network, ranks))
            out = Path(name, f"ranks-{ranks}")
            train(network, ranks, out, kills=ranks == max(arguments.ranks))
        if (out / "model.safetensors").read_bytes() != (alone / "model.safetensors").read_bytes():
            sys.exit("The weights differ from those of one process.")
        say(f"  After {STEPS} steps the weights have the same bits as one process's")


if __name__ == "__main__":
    main()
