"""A real Ray in a sandbox, whose nodes can come and go. Its GPUs are only counted."""

import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.clusters.conftest import newest_step
from tests.clusters.sandbox import Sandbox, require, wait_until

KEEPER = Path(__file__).with_name("programs") / "ray_nodes.py"
# Without these Ray looks for its address by a route to the internet, and sends usage reports.
OFFLINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
}


@contextmanager
def ray_sandbox():
    """A sandbox in which Ray can start."""
    require("ray", package="pip install 'ray[default]'")
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as name,
        Sandbox(Path(name), "localhost") as sandbox,
    ):
        # With this file Ray does not ask the metadata services which cloud it is in.
        (sandbox.folder / "ray_bootstrap_config.yaml").write_text("{}")
        cache = sandbox.env.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        sandbox.env |= OFFLINE | {"HOME": name, "RAY_TMPDIR": name, "XDG_CACHE_HOME": cache}
        sandbox.env["RAY_AUTH_MODE"] = "token"
        (sandbox.folder / ".ray").mkdir()
        (sandbox.folder / ".ray/auth_token").write_text(secrets.token_hex(32))
        yield sandbox


class RayCluster:
    """A head, and ``nodes`` of two CPUs and two GPUs each."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.nodes = []
        self._keeper = sandbox.start(sys.executable, KEEPER, stdin=subprocess.PIPE)
        sandbox.env["RAY_ADDRESS"] = "127.0.0.1:6379"

    def grow_to(self, count):
        while len(self.nodes) < count:
            self.nodes.append(self._ask("add"))

    def node_of_first_rank(self):
        sandbox = self.sandbox
        ranks = [pid for pid, line in sandbox.command_lines().items() if " -m distnet " in line]
        first = next(pid for pid in ranks if sandbox.variables_of(pid).get("PMI_RANK") == "0")
        return self._ask("holding", first)

    def wait_for_training(self, workers, log, run):
        """Waits until the job has been started on so many workers, and has saved new steps."""
        wait_until(lambda: re.findall(r"Starting (\d+) workers", log())[-1:] == [str(workers)], log)
        before = newest_step(run)
        wait_until(lambda: newest_step(run) > before, log)

    def lose_first_rank_and_grow_back(self, log, run):
        self.wait_for_training(4, log, run)
        self.lose(self.node_of_first_rank())
        self.wait_for_training(2, log, run)
        self.grow_to(2)
        self.wait_for_training(4, log, run)

    def lose(self, node, how=signal.SIGKILL):
        self._ask("signal", node, int(how))
        self.nodes.remove(node)

    def drain(self, node):
        reason = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot"]
        self.sandbox.run("ray", "drain-node", "--node-id", node, *reason)
        self.nodes.remove(node)

    def _ask(self, *words):
        print(*words, file=self._keeper.stdin, flush=True)
        said = []
        for line in self._keeper.stdout:
            if line.startswith("answer:"):
                return line.split()[1]
            said.append(line)
        for path in self.sandbox.folder.glob("ray/session_[0-9]*/logs/raylet*.err"):
            said.append(f"{path.name}:\n{path.read_text()}")
        raise RuntimeError(f"The Ray cluster has ended:\n{''.join(said)}")
