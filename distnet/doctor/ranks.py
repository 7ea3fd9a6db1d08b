"""A job's ranks: where they are, in what they differ, and how fast they reach each other."""

import platform
import socket
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import distnet as dn
from distnet import comm
from distnet.backends.cuda.discovery import driver_version, gpu_identity, loaded_nccl
from distnet.comm.meetings import listed
from distnet.doctor.timing import Timing, time_all_reduce
from distnet.doctor.traffic import nccl_routes
from distnet.errors import Refused
from distnet.train.tables import table


@dataclass(frozen=True)
class Rank:
    rank: int
    host: str
    local_rank: int
    device: str
    gpu: str | None
    versions: dict[str, str]
    error: str | None = None


@dataclass(frozen=True)
class Link:
    """The all-reduce of one ``library``."""

    library: str
    transport: list[str]
    timings: list[Timing]

    def as_text(self) -> str:
        rows = [("bytes", "microseconds", "bus GB/s")]
        for timing in self.timings:
            gigabytes = timing.bus_bytes_per_second / 1e9
            rows.append((f"{timing.bytes:,}", f"{timing.microseconds:,.1f}", f"{gigabytes:.3f}"))
        heading = f"All-reduce by {self.library}, through {', '.join(self.transport)}:"
        return f"{heading}\n{table(rows, '>>>')}"


@dataclass(frozen=True)
class RanksReport:
    ranks: list[Rank]
    links: list[Link]
    problems: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_text(self) -> str:
        rows = [("rank", "host", "device")]
        rows += [(str(x.rank), x.host, f"{x.device} {x.gpu or ''}") for x in self.ranks]
        versions = ", ".join(" ".join(pair) for pair in self.ranks[0].versions.items())
        parts = [table(rows, "><<"), f"Rank 0 has {versions}."]
        parts += [link.as_text() for link in self.links]
        return "\n\n".join([*parts, "\n".join(self.problems) or "No problem was found."])


def examine_ranks(world: comm.Communicator, device: str) -> RanksReport:
    """All ranks call this together."""
    with nccl_routes() as routes:
        with comm.busy("opening the device"):
            own = _describe(world, device)
        ranks: list[Rank] = world.all_gather_objects(own)
        problems = list(problems_among(ranks))
        timings, networks = time_all_reduce(world, on_gpu=False)
        links = [Link("MPI", _union(world, networks) or ["shared memory"], timings)]
        if not all(rank.gpu for rank in ranks):
            return RanksReport(ranks, links, problems)
        try:
            timings, networks = time_all_reduce(world, on_gpu=True)
        except Refused as error:
            return RanksReport(ranks, links, [*problems, str(error)])
    transport = _union(world, routes | networks) or ["the routes in its log"]
    return RanksReport(ranks, [*links, Link("NCCL", transport, timings)], problems)


def problems_among(ranks: list[Rank]) -> Iterator[str]:
    for error, numbers in _grouped({x.rank: x.error for x in ranks if x.error}).items():
        yield f"The device of {listed(numbers)} does not work: {error}"
    for gpu, numbers in _grouped({x.rank: x.gpu for x in ranks if x.gpu}).items():
        if len(numbers) > 1:
            yield f"{gpu} is shared by {listed(numbers)}. Start one rank for each GPU."
    for name in dict.fromkeys(name for rank in ranks for name in rank.versions):
        groups = _grouped({rank.rank: rank.versions.get(name, "absent") for rank in ranks})
        if len(groups) > 1:
            each = "; ".join(f"{found} on {listed(numbers)}" for found, numbers in groups.items())
            yield f"{name} differs: {each}."


def _describe(world: comm.Communicator, name: str) -> Rank:
    from mpi4py import MPI

    vendor, numbers = MPI.get_vendor()
    versions = {
        "distnet": dn.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "mpi": f"{vendor} {'.'.join(map(str, numbers))}",
    }
    place, gpu = (world.rank, socket.gethostname(), world.local_rank), None
    try:
        device = dn.device(name, share_gpus=True)
        versions |= device.versions()
        if device.name == "cuda":
            import cupy

            gpu = gpu_identity(cupy.cuda.Device().id)
            versions |= {"driver": driver_version(), "nccl": loaded_nccl()}
    except Refused as error:
        return Rank(*place, "none", None, versions, " ".join(str(error).split()))
    return Rank(*place, device.description, gpu, versions)


def _grouped(values: Mapping[int, str]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for rank, value in values.items():
        groups.setdefault(value, []).append(rank)
    return groups


def _union(world: comm.Communicator, names: set[str]) -> list[str]:
    return sorted(set().union(*world.all_gather_objects(names)))
