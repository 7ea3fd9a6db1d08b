"""A training step's time and peak memory, against PyTorch's best mode on the same work.

Each round runs ``distnet time`` and then every mode of the peer, one at a time. A ratio is the
peer's best time over ours in the same round; the summary gives the median and the range of the
rounds. Memory is ours, data included, over the least ``max_memory_allocated`` of any mode.

One peer for each workload lives through all rounds. The peers take their first eager steps in
turn, since cuDNN chooses algorithms by timing, and then compile side by side.
"""

import statistics
import sys
from contextlib import ExitStack
from typing import Any

from benchmarks.harness import PEER, WORKLOADS, config_of, distnet_time, parser_for, say, spread
from benchmarks.peer_process import PeerProcess, prepare_peers

MIB = 2**20


class Contest:
    """Both sides' figures for one workload."""

    def __init__(self, workload: str, device: str, cleanup: ExitStack) -> None:
        self._workload = workload
        self._arguments = config_of(workload), f"device={device}"
        self.peer = PeerProcess(workload, [*PEER, workload, "--device", device], cleanup)
        self._reports: list[dict[str, Any]] = []
        self._ratios: list[float] = []

    def play_round(self) -> None:
        report = distnet_time(*self._arguments)
        self._reports.append(report)
        latest = self.peer.time()
        if not latest:
            sys.exit(f"No mode of PyTorch is left for {self._workload}.")
        self._ratios.append(min(latest.values()) / report["step_ms"])
        peer = ", ".join(f"{mode} {ms:.3f}" for mode, ms in latest.items())
        say(
            f"{self._workload}: distnet {report['step_ms']:.3f} ms in "
            f"{report['peak_memory_bytes'] / MIB:,.0f} MiB; {peer}; {self._ratios[-1]:.2f}x"
        )

    def summarize(self) -> None:
        report = self._reports[-1]
        say(f"\n{self._workload} on {report['device']}, {report['precision']}")
        ours_ms = [report["step_ms"] for report in self._reports]
        for name, times in {"distnet": ours_ms, **self.peer.times_ms}.items():
            say(f"  {name:16}{spread(times)} ms")
        say(f"  {'speed':16}{spread(self._ratios, '.2f')} times PyTorch's best")
        if least := self.peer.least_bytes():
            ours = report["peak_memory_bytes"]
            sizes = f"{ours / MIB:,.0f} MiB against {least / MIB:,.0f}"
            say(f"  {'memory':16}{ours / least:.2f} times PyTorch's least: {sizes}")

    def time_default_groups(self) -> None:
        grouped = distnet_time(*self._arguments, "train.norm_group=null")
        whole_ms = statistics.median(report["step_ms"] for report in self._reports)
        say(
            f"{self._workload} with the default norm groups: {spread(grouped['rounds_ms'])} ms, "
            f"{grouped['step_ms'] / whole_ms - 1:+.1%}"
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOADS, help="default: all, or resnet20 on the CPU"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--eager-only", action="store_true", help="a quick look, not against PyTorch's best"
    )
    arguments = parser.parse_args()
    on_gpu = arguments.device == "cuda"
    workloads = arguments.workloads or (WORKLOADS if on_gpu else WORKLOADS[:1])

    with ExitStack() as cleanup:
        contests = [Contest(workload, arguments.device, cleanup) for workload in workloads]
        peers = [contest.peer for contest in contests]
        prepare_peers(peers, graphs=on_gpu, compiled=not arguments.eager_only)
        for number in range(arguments.rounds):
            say(f"\nRound {number + 1}")
            for contest in contests:
                contest.play_round()
        for contest in contests:
            contest.summarize()
        say("")
        for contest in contests:
            contest.time_default_groups()
        sys.exit(any(peer.has_failed for peer in peers))


if __name__ == "__main__":
    main()
