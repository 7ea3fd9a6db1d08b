"""Hosts that are network namespaces, joined by a switch that holds each packet for a fixed time.

The switch is a process that passes packets between TUN devices, since many kernels of virtual
machines lack netem. This needs root and iproute2.
"""

import ctypes
import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import run
from benchmarks.link import INTERFACE
from distnet.launch.guard import end_with_parent

# From sched.h and linux/if_tun.h.
CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
IFF_TUN, IFF_NO_PI = 0x1, 0x1000

MTU = 65000
# The last byte of an IPv4 packet's destination, which is the number of a port of the switch.
DESTINATION = 19
# This process is on the switch too, as a login node would be.
OWN_ADDRESS = "10.0.0.1"


class Network(NamedTuple):
    """The hosts' addresses, and a program that runs a command on one of them as ssh would."""

    addresses: list[str]
    ssh: Path


@contextmanager
def delayed_network(hosts: int, delay_seconds: float) -> Iterator[Network]:
    """Move this thread, for good, to a network with ``hosts`` others and this one-way delay."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        sys.exit("Making network namespaces needs root.")
    with ExitStack() as cleanup:
        ports, entries = {}, {}
        for number in range(2, hosts + 2):
            command = "unshare", "--net", "--uts", "sh", "-c", f"hostname host{number}; echo; cat"
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            cleanup.enter_context(holder)
            assert holder.stdout is not None
            holder.stdout.readline()
            ports[number] = _new_port()
            run("ip", "link", "set", INTERFACE, "netns", holder.pid)
            entry = f"nsenter --target {holder.pid} --net --uts"
            _configure(entry.split(), f"10.0.0.{number}")
            entries[f"10.0.0.{number}"] = entry
        ports[1] = _new_port()
        _configure([], OWN_ADDRESS)

        switch = multiprocessing.get_context("fork").Process(
            target=_switch, args=(ports, delay_seconds)
        )
        switch.start()
        cleanup.callback(switch.join)
        cleanup.callback(switch.kill)
        ssh = Path(cleanup.enter_context(TemporaryDirectory()), "ssh")
        cases = "".join(f'{host}) shift; exec {to} sh -c "$*";;\n' for host, to in entries.items())
        ssh.write_text(
            f'#!/bin/sh\nwhile [ $# -gt 0 ]; do case "$1" in\n{cases}esac; shift; done\n'
        )
        ssh.chmod(0o755)
        yield Network(list(entries), ssh)


def _new_port() -> int:
    """Make the interface, and give the file descriptor at which its packets come out and go in."""
    port = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH22x", INTERFACE.encode(), IFF_TUN | IFF_NO_PI))
    return port


def _configure(entry: Sequence[str], address: str) -> None:
    run(*entry, "ip", "address", "add", f"{address}/24", "dev", INTERFACE)
    run(*entry, "ip", "link", "set", INTERFACE, "mtu", MTU, "txqueuelen", 10000, "up")
    run(*entry, "ip", "link", "set", "lo", "up")


def _switch(ports: dict[int, int], delay_seconds: float) -> None:
    end_with_parent()
    # Behind busy ranks, the switch would add its own wait for a core.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    held: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        for port in select.select(list(ports.values()), [], [], wait)[0]:
            held.append((time.monotonic() + delay_seconds, os.read(port, MTU)))
        while held and held[0][0] <= time.monotonic():
            _, packet = held.popleft()
            if packet[0] >> 4 == 4 and packet[DESTINATION] in ports:
                os.write(ports[packet[DESTINATION]], packet)
