"""The device that this rank computes on."""

from __future__ import annotations

from distnet import comm
from distnet.backends import open_device
from distnet.backends.device import Device, Settings
from distnet.comm.lifetime import core_sharers

_DEFAULT_SETTINGS = Settings()


def device(
    name: str = "auto", settings: Settings = _DEFAULT_SETTINGS, share_gpus: bool = False
) -> Device:
    """This rank's ``"cuda"``, ``"opencl"`` or ``"cpu"`` device. ``"auto"`` is CUDA or the CPU."""
    world = comm.world()
    return open_device(
        name, settings, world.local_rank, world.local_size, share_gpus, core_sharers()
    )
