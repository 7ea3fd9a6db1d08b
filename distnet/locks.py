"""File locks, on file systems that have them."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# Cray's DVS gives the kernel's own ENOTSUPP, for which the C library has no name.
ENOTSUPP = 524
UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, ENOTSUPP


def has_locks(path: str | os.PathLike[str]) -> bool:
    """Whether ``flock`` works on the existing file ``path``."""
    try:
        with Path(path).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in UNSUPPORTED
    return True


@contextmanager
def taking_turns(path: Path) -> Iterator[bool]:
    """Wait for the lock file ``path``, and hold it in the block. Gives whether that worked.

    This is for work that is only wasteful to do twice: where the file cannot be made or locked,
    the block runs all the same.
    """
    with ExitStack() as cleanup:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A child that was forked meanwhile would keep the lock after the file is closed.
            cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            is_alone = True
        except OSError:
            is_alone = False
        yield is_alone
