"""Keeps Python's garbage collector from slowing the work that makes many long-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_PER_COLLECTION = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Raise the collector's threshold for a block. With PyTorch imported, it saves a second."""
    before, *_ = gc.get_threshold()
    if not 0 < before < OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(before)
