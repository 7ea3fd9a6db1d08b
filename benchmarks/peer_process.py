"""A PyTorch peer in a process of its own, which compiles once and is timed in many rounds."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from benchmarks.harness import environment, say

MIB = 2**20


class PeerProcess:
    """Talks to a ``command`` that runs `peer_modes.serve`. A mode that fails is left out."""

    def __init__(self, name: str, command: Sequence[str], cleanup: ExitStack) -> None:
        self.name, self.has_failed = name, False
        self.times_ms: dict[str, list[float]] = defaultdict(list)
        self._prepared: dict[str, dict[str, Any]] = {}
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(), bufsize=0
        )
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.terminate)

    def start_preparing(self, mode: str) -> None:
        self._ask(f"prepare {mode}")

    def finish_preparing(self, mode: str) -> None:
        if not (answer := self._answer(mode)):
            return
        self._prepared[mode] = answer
        line = f"{self.name}: PyTorch {answer['torch']} {mode} is ready"
        if "graph" not in mode:
            line += f", first step after {answer['first_step_s']:.1f} s beside the other peers"
        if "peak_bytes" in answer:
            line += f", peak {answer['peak_bytes'] / MIB:,.0f} MiB"
        say(line)

    def has_prepared(self, mode: str) -> bool:
        return mode in self._prepared

    def first_step_seconds(self, mode: str) -> float:
        return self._prepared[mode]["first_step_s"]

    def time(self, *modes: str) -> dict[str, float]:
        """Time the prepared ``modes`` once more, by default all, and give milliseconds a step."""
        latest = {}
        for mode in filter(self.has_prepared, modes or list(self._prepared)):
            self._ask(f"time {mode}")
            if answer := self._answer(mode):
                latest[mode] = answer["step_ms"]
                self.times_ms[mode].append(answer["step_ms"])
        return latest

    def least_bytes(self, without: str | None = None) -> int | None:
        """The least ``max_memory_allocated`` of any mode, leaving out the kind ``without``."""
        counted = (x for mode, x in self._prepared.items() if mode.partition("+")[0] != without)
        return min((x["peak_bytes"] for x in counted if "peak_bytes" in x), default=None)

    def _ask(self, request: str) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{request}\n".encode())

    def _answer(self, mode: str) -> dict[str, Any] | None:
        assert self._process.stdout is not None
        # Libraries may write to the same stream.
        line = next((x for x in self._process.stdout if x.startswith(b'{"mode"')), None)
        answer = json.loads(line) if line else {"error": f"exit code {self._process.wait()}"}
        if "error" not in answer:
            return answer
        say(f"{self.name}: PyTorch {mode} FAILED with {answer['error']}, and is left out")
        self._prepared.pop(mode, None)
        self.has_failed = True
        return None


def prepare_kind(peers: Sequence[PeerProcess], kind: str, graphs: bool) -> None:
    """Prepare a kind of step, and then its graph. Only compiling goes on side by side."""
    for group in [[peer] for peer in peers] if kind == "eager" else [list(peers)]:
        for peer in group:
            peer.start_preparing(kind)
        for peer in group:
            peer.finish_preparing(kind)
    for peer in peers:
        if graphs and peer.has_prepared(kind):
            peer.start_preparing(f"{kind}+graph")
            peer.finish_preparing(f"{kind}+graph")


def prepare_peers(peers: Sequence[PeerProcess], graphs: bool, compiled: bool) -> None:
    """Prepare the eager modes in turn, since cuDNN chooses by timing, and then compile."""
    prepare_kind(peers, "eager", graphs)
    if compiled:
        prepare_kind(peers, "compiled", graphs)
