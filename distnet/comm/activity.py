"""What this rank is doing, kept up to date for the watchdog's thread to read."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple


class Wait(NamedTuple):
    """A call that cannot end until the other ranks have made it too."""

    call: str
    timeout: float | None = None


class DeviceProgress(NamedTuple):
    """A device's own count of its collectives, which the host starts long before they run."""

    entered: int = 0
    left: int = 0
    seconds: float = 0.0


class Heartbeat(NamedTuple):
    """One rank's activity at one moment."""

    step: int | None = None
    progress: int = 0
    """Grows whenever the rank gets anywhere."""
    wait: Wait | None = None
    device_waits: bool = False
    waited_seconds: float = 0.0
    is_busy: bool = False
    has_ended: bool = False


@dataclass
class Activity:
    step: int | None = None
    progress: int = 0
    waits: list[Wait] = field(default_factory=list)
    waited_seconds: float = 0.0
    tasks: list[str] = field(default_factory=list)
    has_ended: bool = False
    device_progress: Callable[[], DeviceProgress] = DeviceProgress
    link_checks: list[Callable[[], str | None]] = field(default_factory=list)
    """Each gives the error that a library has met in the background, if there is one."""

    def heartbeat(self) -> Heartbeat:
        device = self.device_progress()
        return Heartbeat(
            step=self.step,
            progress=self.progress + device.entered + device.left,
            # A copy, because another thread may empty the list.
            wait=next(reversed(self.waits.copy()), None),
            device_waits=device.entered > device.left,
            waited_seconds=self.waited_seconds + device.seconds,
            is_busy=bool(self.tasks),
            has_ended=self.has_ended,
        )


activity = Activity()


def at_step(step: int) -> None:
    """Tell the watchdog which step this rank is taking, for its reports."""
    activity.step = step


@contextmanager
def busy(task: str) -> Iterator[None]:
    """Mark long work, such as a download, for which the other ranks should wait without limit.

    >>> with busy("plotting"):
    ...     plot(history)
    """
    activity.tasks.append(task)
    try:
        yield
    finally:
        activity.progress += 1
        activity.tasks.remove(task)


@contextmanager
def waiting(call: str, timeout: float | None = None) -> Iterator[None]:
    """Mark a call in which this rank depends on the others."""
    wait, started = Wait(call, timeout), time.perf_counter()
    activity.progress += 1
    activity.waits.append(wait)
    try:
        yield
    finally:
        activity.progress += 1
        activity.waits.remove(wait)
        activity.waited_seconds += time.perf_counter() - started
