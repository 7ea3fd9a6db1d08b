"""Kills rank 1. The others say what they hear of it, and then hang, unless told to ``save``."""

import os
import signal
import sys
import time

from mpi4py import MPI

from distnet.comm import lifeline
from distnet.launch.guards import MAX_REACTION_SECONDS

rank = MPI.COMM_WORLD.rank
MPI.COMM_WORLD.Barrier()
if rank == 1:
    os.kill(os.getpid(), signal.SIGKILL)
while not lifeline.deaths():
    time.sleep(0.01)
saves = sys.argv[1:] == ["save"]
if saves and rank == 0:
    lifeline.ask_for_time()
os.write(1, f"Rank {rank} hears: {lifeline.deaths()[0].report}\n".encode())
if not saves:
    time.sleep(600)
elif rank == 0:
    time.sleep(MAX_REACTION_SECONDS + 0.3)
    os.write(1, b"Saved.\n")
os._exit(1)
