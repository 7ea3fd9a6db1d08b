"""Has a fork of a server run ``python ARGUMENTS`` in this process's place.

Usage: client.py ADDRESSES ARGUMENTS
"""

import json
import os
import signal
import socket
import sys

addresses = sys.argv[1].split(os.pathsep)
descriptors = [0, 1, 2] + ([int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else [])
with socket.socket(socket.AF_UNIX) as server:
    server.connect(addresses[int(os.environ.get("PMI_RANK", "0")) % len(addresses)])
    socket.send_fds(server, [b"\n"], descriptors)
    request = sys.argv[2:], os.getcwd(), dict(os.environ)  # noqa: PTH109
    server.sendall(json.dumps(request).encode() + b"\n")
    code = int(server.makefile().readline())
if code < 0:
    if -code != signal.SIGKILL:
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
sys.exit(code)
