"""A training step of ten PyTorch modules, imported as they are, beside torch.compile at its best.

    python -m benchmarks.imported
    python -m benchmarks.imported --workloads resnet50 gpt2 --no-peer --slowest 15
    python -m benchmarks.imported --device cpu --small --workloads gpt2 --eager-only

It needs torchvision and transformers. Both sides train the same module on one batch that stays on
the device. PyTorch's best is the fastest of eager and compiled, each with and without a CUDA graph.
ResNet-50 and GPT-2 are also timed in the forms of distnet's zoo.

Each side is a process of its own with empty caches, and its time to the first step counts from its
start. PyTorch's processes compile --at-once at a time, so use 1 where cores are few.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from benchmarks.harness import attempted, environment, parser_for, run, say
from benchmarks.imported_workloads import WORKLOADS
from benchmarks.peer_process import PeerProcess, prepare_peers

OWN_FORMS = "resnet50", "gpt2"
Figures = dict[str, float]


def command_for(name: str, side: str, arguments: argparse.Namespace) -> list[str]:
    options = ["--device", arguments.device, "--slowest", str(arguments.slowest)]
    options += ["--small"] if arguments.small else []
    return [sys.executable, "-m", "benchmarks.imported_sides", name, side, *options]


def time_ours(name: str, side: str, arguments: argparse.Namespace) -> Figures:
    with TemporaryDirectory() as caches:
        output = run(*command_for(name, side, arguments), env=environment(Path(caches)))
    *table, last = output.splitlines()
    figures = json.loads(last)
    summary = (
        f"{name}: distnet, {side}: {figures['step_ms']:.2f} ms, {figures['launches']} launches, "
        f"first step after {figures['first_step_s']:.1f} s, "
        f"loss from {figures['first_loss']:.3f} to {figures['last_loss']:.3f}"
    )
    say("\n".join([summary, *table]))
    return figures


def time_graphs(peer: PeerProcess) -> dict[str, float]:
    """Time the modes with a CUDA graph. They come last, since a failed capture spoils a process."""
    times = {}
    for kind in filter(peer.has_prepared, ["compiled", "eager"]):
        peer.start_preparing(mode := f"{kind}+graph")
        peer.finish_preparing(mode)
        times |= peer.time(mode)
    return times


def time_theirs(names: Sequence[str], arguments: argparse.Namespace) -> dict[str, Figures]:
    """The best time of each module that PyTorch has trained, and the first compiled step's."""
    found = {}
    with ExitStack() as cleanup:
        caches = Path(cleanup.enter_context(TemporaryDirectory()))
        cleanup.enter_context(mock.patch.dict(os.environ, environment(caches)))
        peers = [PeerProcess(x, command_for(x, "pytorch", arguments), cleanup) for x in names]
        prepare_peers(peers, graphs=False, compiled=not arguments.eager_only)
        for peer in peers:
            times = peer.time()
            if arguments.device == "cuda":
                times |= time_graphs(peer)
            say(f"{peer.name}: PyTorch " + ", ".join(f"{x} {ms:.2f} ms" for x, ms in times.items()))
            wanted = "eager" if arguments.eager_only else "compiled"
            if wanted in times:
                first = peer.first_step_seconds(wanted)
                found[peer.name] = {"step_ms": min(times.values()), "first_step_s": first}
    return found


def compare(ours: dict[str, Figures], theirs: dict[str, Figures]) -> None:
    speeds = {x: theirs[x]["step_ms"] / ours[x]["step_ms"] for x in ours if x in theirs}
    starts = {x: ours[x]["first_step_s"] / theirs[x]["first_step_s"] for x in speeds}
    for name, speed in speeds.items():
        say(f"{name}: {speed:.2f} times PyTorch's best, start in {starts[name]:.2f} of its time")
    if speeds:
        say(
            f"Geometric mean of {len(speeds)}: {statistics.geometric_mean(speeds.values()):.2f} "
            f"times PyTorch's best (least {min(speeds.values()):.2f}), first step in "
            f"{statistics.geometric_mean(starts.values()):.2f} of its time"
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--at-once", type=int, default=5, metavar="N", help="PyTorch's processes")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the benchmark")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="show N launches")
    parser.add_argument("--no-peer", action="store_true", help="time distnet alone")
    parser.add_argument(
        "--eager-only", action="store_true", help="a quick look, not against PyTorch's best"
    )
    arguments = parser.parse_args()
    names, ours, has_failed = arguments.workloads, {}, False
    for name in names:
        if figures := attempted(partial(time_ours, name, "imported", arguments)):
            ours[name] = figures
        if figures and name in OWN_FORMS:
            own = attempted(partial(time_ours, name, "own", arguments))
            has_failed |= own is None
            if own:
                say(
                    f"{name}: imported in {figures['step_ms'] / own['step_ms']:.3f} of our own time"
                )
    theirs: dict[str, Figures] = {}
    for first in () if arguments.no_peer else range(0, len(names), arguments.at_once):
        theirs |= time_theirs(names[first : first + arguments.at_once], arguments)
    compare(ours, theirs)
    sides = [ours] if arguments.no_peer else [ours, theirs]
    sys.exit(has_failed or any(len(side) < len(names) for side in sides))


if __name__ == "__main__":
    main()
