"""A host of its own for a cluster's daemons: they reach nothing outside, and end with it."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from distnet.launch.guard import end_with_parent
from tests.conftest import BIN

PATIENCE_SECONDS = 180
SEARCH_PATH = os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin", "/sbin"])
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]
# The settings of a real cluster, job or proxy that the tests themselves run under.
FOREIGN = (
    *("SLURM_", "SBATCH_", "SRUN_", "SALLOC_", "OMPI_", "HYDRA_", "RAY_"),
    *("AWS_", "FSSPEC_", "CUDA_VISIBLE"),
)
NAME_SERVICE = {
    "hosts": "127.0.0.1 localhost login node1 node2\n10.9.0.1 near\n10.9.0.2 far\n",
    "nsswitch.conf": "hosts: files\n",
    "resolv.conf": "nameserver 127.0.0.1\n",
}
# The first process of a PID namespace adopts its orphans, and has to reap them.
REAPER = """
import signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(flush=True)
signal.pause()
"""


def require(*programs, package):
    for program in programs:
        if not shutil.which(program, path=SEARCH_PATH):
            pytest.skip(f"{program} is not installed: {package}")


def wait_until(condition, explanation=lambda: "it never happened"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, explanation()
        time.sleep(0.1)
    return outcome


class Sandbox:
    """Has only a loopback network, and its own processes. It shares the files."""

    def __init__(self, folder, hostname):
        require("unshare", "nsenter", "ip", package="apt-get install util-linux iproute2")
        if subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True).returncode:
            pytest.skip("a test cluster needs the right to make namespaces, which root has")
        self.folder = folder
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(FOREIGN) and not name.lower().endswith("_proxy")
        }
        self.env["PATH"] = SEARCH_PATH
        self._started = []
        self._holder = subprocess.Popen(
            ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", sys.executable, "-c", REAPER],
            stdout=subprocess.PIPE,
            preexec_fn=end_with_parent,
        )
        self._holder.stdout.readline()
        pid = self._holder.pid
        self._first_pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        self._set_up(hostname)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in [self._holder, *self._started]:
            process.kill()
            process.wait()

    def start(self, *command, cwd=None, env=(), **options):
        entry = [
            "nsenter",
            "--target",
            self._first_pid,
            *NAMESPACES,
            "env",
            "-C",
            cwd or self.folder,
        ]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            [*entry, *map(str, command)],
            env=self.env | dict(env),
            text=True,
            **(streams | {"stderr": subprocess.STDOUT} | options),
        )
        self._started.append(process)
        return process

    def run(self, *command, code=0, **options):
        """Checks the exit code, and gives both output streams as one text."""
        process = self.start(*command, **options)
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        assert code is None or process.returncode == code, output
        return output

    def command_lines(self):
        """Those of the processes inside, by their ids there."""
        found = {}
        for process in Path(f"/proc/{self._first_pid}/root/proc").glob("[0-9]*"):
            try:
                found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
            except OSError:
                continue
        return found

    def variables_of(self, pid):
        text = Path(f"/proc/{self._first_pid}/root/proc/{pid}/environ").read_text()
        return dict(entry.partition("=")[::2] for entry in text.split("\0"))

    def _set_up(self, hostname):
        self.run("hostname", hostname)
        self.run("mount", "-t", "tmpfs", "none", "/dev/shm")
        self.run("ip", "link", "set", "lo", "up")
        # With 127.0.0.1 as the only address, getaddrinfo(AI_ADDRCONFIG) finds nothing.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        for name, content in NAME_SERVICE.items():
            (self.folder / name).write_text(content)
            self.run("mount", "--bind", self.folder / name, f"/etc/{name}")
