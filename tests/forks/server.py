"""Imports distnet, and then runs each client's command in a fork.

Usage: server.py DESCRIPTOR, which is that of a listening socket.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import types
from pathlib import Path

import numpy as np

# None of these may open a device or start MPI.
IMPORTED = "distnet.cli", "distnet.training.job", "distnet.backends.cpu.device", "h5py", "jinja2"


def serve(listener):
    """Returns only in a fork, with the connection to its client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with listener:
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            client, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    os._exit(0)


def supervise(client):
    """Returns only in a further fork, whose exit code the client gets, and which dies with it."""
    os.setsid()
    if not (pid := os.fork()):
        return

    def end_with_client():
        try:
            client.recv(1)
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_client, daemon=True).start()
    try:
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(arguments):
    """Does what ``python ARGUMENTS`` does."""
    sys.orig_argv = [sys.executable, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    match arguments:
        case ["-m", name, *rest]:
            sys.argv[:], sys.path[:0] = [name, *rest], [str(Path.cwd())]
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        case ["-c", source, *rest]:
            sys.argv[:], sys.path[:0] = ["-c", *rest], [""]
            exec(source, vars(main))
        case [script, *_]:
            path = Path(script).absolute()
            sys.argv[:], sys.path[:0] = arguments, [str(path.resolve().parent)]
            main.__file__ = str(path)
            exec(compile(path.read_bytes(), path, "exec"), vars(main))


def main():
    given = set(os.environ)
    for name in IMPORTED:
        importlib.import_module(name)
    defaults = {name: value for name, value in os.environ.items() if name not in given}
    # Otherwise a fork's collector would copy every page that it looks at.
    gc.freeze()

    with serve(socket.socket(fileno=int(sys.argv[1]))) as client:
        descriptors = socket.recv_fds(client, 1, 4)[1]
        with client.makefile() as lines:
            arguments, folder, env = json.loads(lines.readline())
        supervise(client)
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if "PMI_FD" in env:
        env["PMI_FD"] = str(descriptors[3])
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(defaults | env)
    np.random.seed()
    run(arguments)


if __name__ == "__main__":
    main()
