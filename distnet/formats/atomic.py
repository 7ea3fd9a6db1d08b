"""Writing a file so that a reader sees the old content or the new, never a part."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distnet.errors import Refused


def write_atomically(path: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    """Replace ``path`` with ``content``, once that is whole and, if ``durable``, on the disk."""
    try:
        if durable:
            write_partial(path, content)
            publish(path)
        else:
            partial_of(path).write_bytes(content)
            partial_of(path).replace(path)
    finally:
        partial_of(path).unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    """The hidden file in which this process prepares ``path``."""
    return path.with_name(f".{path.name}.{os.getpid()}.part")


def write_partial(path: Path, content: bytes | memoryview) -> None:
    """Put ``content`` on the disk, where `publish` finds it."""
    with partial_of(path).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def publish(path: Path) -> None:
    """Give the partial file the name ``path``, in a way that outlasts a loss of power."""
    partial_of(path).replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def remove_partials(folder: Path) -> None:
    """Remove what killed writers have left. The caller is the only writer in ``folder``."""
    for partial in folder.glob(".*.[0-9]*.part"):
        partial.unlink()


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A file to write, which becomes ``path`` if the block succeeds. This raises ``OSError``."""
    try:
        yield partial_of(path)
        flush(partial_of(path))
        publish(path)
    finally:
        with suppress(OSError):
            partial_of(path).unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """As `staging`, for a file that the user has named. This raises `Refused`."""
    try:
        with staging(path) as partial:
            yield partial
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise Refused(f"Cannot write {path}: {reason}.") from error
