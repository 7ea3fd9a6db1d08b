"""Prints each rank's host and GPU, and the arguments. With ``exit CODE`` all ranks then fail."""

import json
import os
import socket
import sys

import distnet as dn

world = dn.comm.world()
visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
place = f"{socket.gethostname()}:{visible[world.local_rank % len(visible)]}"
places = world.all_gather_objects(place)
if world.rank == 0:
    print("places:", json.dumps({"ranks": places, "arguments": sys.argv[1:]}), flush=True)
world.barrier()
if sys.argv[1:2] == ["exit"]:
    sys.exit(int(sys.argv[2]))
