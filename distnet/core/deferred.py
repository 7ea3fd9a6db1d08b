"""Errors that a GPU has found, which reach the host later so that no call has to wait for them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

# Waiting for a call that is this far back never leaves the device without work.
MAX_PENDING = 8

_pending: deque[Callable[[], Exception | None]] = deque()


def expect(outcome: Callable[[], Exception | None]) -> None:
    """Queue ``outcome``, which waits for a call that has been started and gives its error."""
    _pending.append(outcome)
    raise_pending(keep=MAX_PENDING)


def raise_pending(keep: int = 0) -> None:
    """Wait for all but the latest ``keep`` calls, and raise the first error among them."""
    while len(_pending) > keep:
        if error := _pending.popleft()():
            # The later calls of that function have found the same error again.
            for outcome in [_pending.popleft() for _ in range(len(_pending))]:
                outcome()
            raise error
