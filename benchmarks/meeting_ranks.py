"""One rank of `benchmarks.many_ranks`, which times joining and the check before each step."""

import json
import socket
import statistics
import time

from distnet import comm

MEETINGS = 100


def main() -> None:
    world = comm.world()
    joined = world.all_reduce(time.time(), "max")
    seconds = []
    for _ in range(MEETINGS):
        started = time.perf_counter()
        world.meet(["all_reduce in a compiled step"])
        seconds.append(time.perf_counter() - started)
    meeting_ms = 1e3 * world.all_reduce(statistics.median(seconds), "max")
    hosts = len(set(world.all_gather_objects(socket.gethostname())))
    if world.rank == 0:
        print(json.dumps({"joined": joined, "meeting_ms": meeting_ms, "hosts": hosts}))


if __name__ == "__main__":
    main()
