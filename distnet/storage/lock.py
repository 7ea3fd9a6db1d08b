"""The lock that a job holds on its folder. The kernel frees it when the process ends."""

import errno
import fcntl
import logging
import os
import time
from pathlib import Path

from distnet.comm.discovery import announced_attempt
from distnet.errors import Refused

NAME = ".lock"
# A job that has just been killed, or a look from `is_locked`, holds the lock for a moment.
PATIENCE_SECONDS = 2.0
# NFS takes 90 s to free the locks of a host that has gone.
RESTART_PATIENCE_SECONDS = 120.0
POLL_SECONDS = 0.05
UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)

logger = logging.getLogger("distnet")


class Lock:
    """An exclusive claim on ``folder``."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self._descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        return self._descriptor is not None

    def acquire(self) -> None:
        """Make the folder if need be, and lock it. This raises `Refused` if a job has it."""
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        # NFS locks only files that are open for writing. A read-only run can still be looked at.
        is_read_only = self.path.exists() and not os.access(self.path, os.W_OK)
        flags = os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT
        self._descriptor = os.open(self.path, flags, 0o666)
        patience = RESTART_PATIENCE_SECONDS if announced_attempt().restarts else PATIENCE_SECONDS
        deadline = time.monotonic() + patience
        try:
            while not _try_lock(self._descriptor, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    self.release()
                    raise in_use(folder)
                time.sleep(POLL_SECONDS)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                self.release()
                raise
            logger.warning(f"The file system of {folder} has no locks. Start no second job on it.")

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def in_use(folder: Path | str) -> Refused:
    return Refused(f"Another job is using {folder}. Wait for it, stop it, or use another folder.")


def is_locked(folder: Path) -> bool | None:
    """Whether a living process has locked ``folder``; None if its file system cannot tell."""
    try:
        with (folder / NAME).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    except OSError:
        return None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
