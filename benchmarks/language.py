"""A transformer's training step: time, tokens a second and memory, against PyTorch's best mode.

    python -m benchmarks.language
    python -m benchmarks.language --workloads gpt2 --no-peer --slowest 20
    python -m benchmarks.language --device cpu

On CUDA both sides multiply in BF16 and keep FP32 weights. llama-fp8 has distnet in FP8 against
PyTorch in BF16. On the CPU both have two cores and FP32.

The peers compile side by side. Each round then runs ``distnet time`` and every mode of the peer,
one at a time. A ratio is the peer's best time over ours in the same round. Memory is ours, data
included, over the least ``max_memory_allocated`` of any mode. The share of the peak counts the
model's products, with half of causal attention's, over the GPU's peak in BF16.

max-autotune chooses kernels by timing them, so it is at its best with one workload at a time.
"""

import argparse
import importlib.util
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import (
    TRANSFORMER_PEER,
    attempted,
    distnet_time,
    keep_to_cores,
    parser_for,
    run,
    say,
    spread,
)
from benchmarks.peer_process import PeerProcess, prepare_kind
from benchmarks.transformer_workloads import TRANSFORMERS, settings_for, sizes_of
from distnet.backends.cuda.peaks import peak_flops

GIB = 2**30
CPU_CORES = 2
FP8 = "-fp8"
DEFAULTS = {"cuda": ["gpt2", "llama", f"llama{FP8}", "vit"], "cpu": ["small-gpt"]}


class Entry:
    """distnet's figures for one workload, and their ratios to PyTorch's."""

    def __init__(self, name: str, folder: Path, arguments: argparse.Namespace) -> None:
        self.name, self.network, self.has_failed = name, name.removesuffix(FP8), False
        self._sizes = sizes_of(self.network, arguments.small)
        precision = "bf16" if arguments.device == "cuda" else "fp32"
        self._settings = [
            *settings_for(self.network, folder, arguments.small),
            f"device={arguments.device}",
            f"precision={'fp8' if name.endswith(FP8) else precision}",
            *arguments.overrides,
        ]
        self._reports: list[dict[str, Any]] = []
        self._ratios: dict[str, list[float]] = defaultdict(list)

    def time(self) -> None:
        """Add a round, unless an earlier one has failed."""
        if self.has_failed:
            return
        if report := attempted(partial(distnet_time, *self._settings)):
            self._reports.append(report)
            say(
                f"{self.name}: distnet {report['step_ms']:.2f} ms in "
                f"{report['peak_memory_bytes'] / GIB:.2f} GiB, {self._rates(report['step_ms'])}"
            )
        else:
            say(f"{self.name}: distnet FAILED")
            self.has_failed = True

    def compare(self, peer_ms: dict[str, float]) -> None:
        """Note the ratios to the peer's times in the latest round."""
        if self.has_failed:
            return
        rivals: dict[str, list[float]] = defaultdict(list)
        for mode, ms in peer_ms.items():
            rivals["torchao's FP8" if "torchao" in mode else "PyTorch's best"].append(ms)
        for rival, times in rivals.items():
            self._ratios[rival].append(min(times) / self._reports[-1]["step_ms"])
            say(f"{self.name}: {self._ratios[rival][-1]:.3f} times {rival}")

    def summarize(self, peer: PeerProcess | None) -> None:
        if not self._reports:
            return
        report = self._reports[-1]
        say(f"\n{self.name} on {report['device']}, {report['precision']}")
        sides = {"distnet": [report["step_ms"] for report in self._reports]}
        for side, times in (sides | (peer.times_ms if peer else {})).items():
            say(f"  {side:20}{spread(times, '.2f')} ms, {self._rates(statistics.median(times))}")
        for rival, ratios in self._ratios.items():
            say(f"  {'speed':20}{spread(ratios)} times {rival}")
        ours = report["peak_memory_bytes"]
        line = f"  {'memory':20}{ours / GIB:.2f} GiB"
        if peer and (least := peer.least_bytes(without="torchao")):
            line += f", {ours / least:.2f} times PyTorch's least of {least / GIB:.2f}"
        say(line)

    def profile(self, count: int) -> None:
        if self.has_failed:
            return
        command = sys.executable, "-m", "benchmarks.slowest", *self._settings, "--count", count
        profile = attempted(partial(run, *command))
        say(f"\n{self.name}\n{profile or 'The profile FAILED'}")
        self.has_failed = profile is None

    def _rates(self, step_ms: float) -> str:
        sizes, steps_per_s = self._sizes, 1e3 / step_ms
        rates = f"{steps_per_s * sizes.batch_size * sizes.tokens:,.0f} tokens/s"
        if peak := peak_flops(self._reports[-1]["device"]):
            rates += f", {steps_per_s * sizes.flops / peak:.1%} of the peak"
        return rates


def start_peers(arguments: argparse.Namespace, cleanup: ExitStack) -> dict[str, PeerProcess]:
    """One prepared peer for each network, which serves its workloads in BF16 and in FP8."""
    options = ["--device", arguments.device, *(["--small"] if arguments.small else [])]
    peers = {
        name: PeerProcess(name, [*TRANSFORMER_PEER, name, *options], cleanup)
        for name in dict.fromkeys(name.removesuffix(FP8) for name in arguments.workloads)
    }
    on_gpu = arguments.device == "cuda"
    # On a GPU, eager steps are far behind in both time and memory.
    kinds = ["eager"] if arguments.eager_only or not on_gpu else []
    kinds += [] if arguments.eager_only else ["compiled"]
    kinds += ["max-autotune"] if arguments.max_autotune else []
    for kind in kinds:
        prepare_kind(list(peers.values()), kind, graphs=on_gpu)
    if arguments.torchao and importlib.util.find_spec("torchao") is None:
        say("torchao is not installed, and is left out.")
    elif arguments.torchao:
        in_fp8 = [peer for name, peer in peers.items() if name + FP8 in arguments.workloads]
        prepare_kind(in_fp8 or list(peers.values()), "torchao", graphs=on_gpu)
    return peers


def play_round(entries: list[Entry], peers: dict[str, PeerProcess]) -> None:
    for network in dict.fromkeys(entry.network for entry in entries):
        ours = [entry for entry in entries if entry.network == network]
        for entry in ours:
            entry.time()
        if network in peers and (peer_ms := peers[network].time()):
            modes = ", ".join(f"{mode} {ms:.2f} ms" for mode, ms in peer_ms.items())
            say(f"{network}: PyTorch {modes}")
            for entry in ours:
                entry.compare(peer_ms)


def parse_arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    names = [name + suffix for name in TRANSFORMERS for suffix in ("", FP8)]
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for distnet; put first")
    parser.add_argument("--workloads", nargs="+", choices=names, help=f"default: {DEFAULTS}")
    parser.add_argument("--device", choices=DEFAULTS, default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the benchmark")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="show N launches")
    parser.add_argument("--no-peer", action="store_true", help="time distnet alone")
    parser.add_argument(
        "--eager-only", action="store_true", help="a quick look, not against PyTorch's best"
    )
    parser.add_argument("--max-autotune", action="store_true", help="add that mode of the peer")
    parser.add_argument("--torchao", action="store_true", help="add the peer in torchao's FP8")
    arguments = parser.parse_intermixed_args()
    arguments.workloads = arguments.workloads or DEFAULTS[arguments.device]
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.device == "cpu":
        keep_to_cores(CPU_CORES)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        entries = [Entry(name, folder, arguments) for name in arguments.workloads]
        peers = {} if arguments.no_peer else start_peers(arguments, cleanup)
        for number in range(arguments.rounds):
            say(f"\nRound {number + 1}")
            play_round(entries, peers)
        for entry in entries:
            entry.summarize(peers.get(entry.network))
        for entry in entries if arguments.slowest else []:
            entry.profile(arguments.slowest)
    sides: list[Entry | PeerProcess] = [*entries, *peers.values()]
    sys.exit(any(side.has_failed for side in sides))


if __name__ == "__main__":
    main()
