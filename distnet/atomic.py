"""Writing a file so that a reader sees the old content or the new, never a part."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distnet.errors import Refused

# Processes on different hosts can have the same id and share a folder.
_SALT = os.urandom(3).hex()
# The second is how version 0.1 named an unfinished checkpoint.
PARTIALS = ".*.distnet-*.part", ".step-*.h5.[0-9]*.part"
# A name has at most 255 bytes, and a character up to four.
MAX_NAME_CHARACTERS = 50


@contextmanager
def staging(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a hidden file to write, which replaces ``path`` if the block succeeds.

    With ``durable``, the new file outlasts a loss of power. This raises ``OSError``.
    """
    partial = partial_of(path)
    try:
        yield partial
        if durable:
            flush(partial)
            publish(path)
        else:
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    """Replace ``path`` with ``content``, by way of `staging`."""
    with staging(path, durable=durable) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`staging` for a file that the user has named. It follows a link, and raises `Refused`."""
    try:
        with staging(Path(os.path.realpath(path))) as partial:
            yield partial
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise Refused(f"Cannot write {path}: {reason}.") from error


def partial_of(path: Path) -> Path:
    """The hidden file in which this process prepares ``path``."""
    name = path.name[:MAX_NAME_CHARACTERS]
    return path.with_name(f".{name}.distnet-{os.getpid()}-{_SALT}.part")


def write_partial(path: Path, content: bytes | memoryview) -> None:
    """Put ``content`` on the disk for a later `publish`, which makes it ``path``."""
    partial_of(path).write_bytes(content)
    flush(partial_of(path))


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
    for pattern in PARTIALS:
        for partial in folder.glob(pattern):
            partial.unlink(missing_ok=True)
