"""Ends a job from a rank that is refused before MPI starts, for which the others would wait."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from distnet.comm import lifeline
from distnet.stderr import say

# Most refusals are the same on all ranks. Rank 0 then reports, and ends the others in this time.
FIRST_RANKS_SECONDS = 3.0
# The ranks behind it take turns, so that few repeat one another.
TURN_SECONDS = 0.5
MAX_TURNS = 6
# A launcher that is told to abort drops the output that it has not yet passed on.
LAST_WORDS_SECONDS = 0.2


def report_and_end(message: str, code: int, rank: int) -> None:
    """Show ``message`` unless another rank does, and have the launcher end all with ``code``.

    The caller exits with ``code`` afterwards, which is enough for all but MPICH's launcher.
    """
    if rank:
        time.sleep(FIRST_RANKS_SECONDS + TURN_SECONDS * min(rank - 1, MAX_TURNS))
        message = f"Rank {rank} ({socket.gethostname()}): {message}"
    say(message)
    if "PMI_FD" not in os.environ or lifeline.is_guarded():
        return
    time.sleep(LAST_WORDS_SECONDS)
    # This is version 1 of the protocol in which MPI itself would speak to the launcher.
    with suppress(OSError), socket.socket(fileno=os.dup(int(os.environ["PMI_FD"]))) as launcher:
        launcher.settimeout(FIRST_RANKS_SECONDS)
        launcher.sendall(b"cmd=init pmi_version=1 pmi_subversion=1\n")
        launcher.recv(1024)
        launcher.sendall(b"cmd=abort exitcode=%d\n" % code)
        launcher.recv(1024)
