"""A ``python`` that starts with distnet imported, since importing is most of a short run's time.

The command that is started, by a test or by ``mpiexec``, is ``client.py``. It hands its arguments,
folder, environment, streams and connection to the launcher to a fork of ``server.py``, and ends as
that fork does. It passes on no signals, and the fork is not its child, so tests of starting,
signalling and importing use the real interpreter.
"""

import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# Neighbouring ranks come from different servers, so that they order sets of strings differently.
SERVERS = 3
# The loader, Python and NumPy read such variables before a fork could set them.
READ_AT_START = "LD_", "PYTHON", "OPENBLAS_", "OMP_"

# The environment of the session, which no test has changed.
_session_env = {}


def configure():
    _session_env.update(os.environ)


def python(env, ranks=1):
    """The words that stand for ``python`` before a script, ``-m`` or ``-c``."""
    if _read_at_start(env) != _read_at_start(_session_env):
        return [sys.executable]
    addresses = [_server(number)[0] for number in range(min(ranks, SERVERS))]
    return [sys.executable, "-IS", str(HERE / "client.py"), os.pathsep.join(addresses)]


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="forks", dir="/tmp")  # Sockets need a short path.


@functools.cache
def _server(number):
    """Its address, and its process, which ends when this one closes its input."""
    address = f"{_folder().name}/{number}"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = sys.executable, "-P", HERE / "server.py", str(listener.fileno())
        return address, subprocess.Popen(
            command,
            env=_session_env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
