"""The actor that holds one rank's share of a node."""

import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import ray

from distnet.launch.guard import end_with_parent
from distnet.launch.mpiexec import hydra_program
from distnet.launch.ray.cluster import working_folder
from distnet.launch.relay import inherited_environment


def rank_command(arguments: Sequence[str]) -> list[str]:
    """Runs ``python ARGUMENTS``, wherever a node's worker finds Python and the job's files."""
    start = 'cd "$DISTNET_FOLDER" && exec "$DISTNET_PYTHON" -m distnet.launch.ray.rank'
    return ["/bin/sh", "-c", f"{start} {shlex.join(arguments)}"]


class Seat(NamedTuple):
    """Where a worker is."""

    node: str
    host: str
    gpus: tuple[str, ...]


class Worker:
    """The first worker on a node starts MPICH's proxy, whose children are all that node's ranks.

    So they know of each other: they share memory, and NCCL sees all their GPUs.
    """

    def __init__(self) -> None:
        self._proxy: subprocess.Popen[bytes] | None = None

    def seat(self) -> Seat:
        context = ray.get_runtime_context()
        gpus = context.get_accelerator_ids().get("GPU", [])
        return Seat(context.get_node_id(), socket.gethostname(), tuple(gpus))

    def start(
        self,
        proxy_arguments: Sequence[str],
        folder: Path | None,
        defaults: Mapping[str, str],
        settings: Mapping[str, str],
    ) -> None:
        """Start ranks in ``folder``, if this node has it.

        Their environment is this node's, over the ``defaults`` and under the ``settings``.
        """
        own = {
            "DISTNET_FOLDER": os.fspath(folder if folder and folder.is_dir() else working_folder()),
            "DISTNET_PYTHON": sys.executable,
        }
        self._proxy = subprocess.Popen(
            [hydra_program("hydra_pmi_proxy"), *proxy_arguments],
            env={**defaults, **inherited_environment(), **settings, **own},
            stdin=subprocess.DEVNULL,
            preexec_fn=end_with_parent,
        )

    def end(self) -> None:
        """Kill what is left of this node's ranks."""
        if self._proxy is not None:
            self._proxy.kill()
            self._proxy.wait()
            self._proxy = None
