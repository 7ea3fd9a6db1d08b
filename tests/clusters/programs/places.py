"""Prints each rank's host and GPUs, and the arguments. With ``exit CODE`` all ranks then fail."""

import json
import os
import socket
import sys

import distnet as dn

world = dn.comm.world()
visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
place = f"{socket.gethostname()}:{visible[world.local_rank % len(visible)]}"
places = world.all_gather_objects(place)
seen = world.all_gather_objects(",".join(visible))
if world.rank == 0:
    found = {"ranks": places, "visible": seen, "arguments": sys.argv[1:]}
    print("places:", json.dumps(found), flush=True)
world.barrier()
if sys.argv[1:2] == ["exit"]:
    sys.exit(int(sys.argv[2]))
