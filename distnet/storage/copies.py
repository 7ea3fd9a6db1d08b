"""Local copies of files at fsspec URLs, which outlast the process and the network."""

import hashlib
import logging
import posixpath
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from distnet.atomic import remove_partials, staging
from distnet.data.download import data_home
from distnet.errors import Refused
from distnet.urls import calling

logger = logging.getLogger("distnet")


def name_in(url: str) -> str:
    """The last part of the path, without a query."""
    return posixpath.basename(urlsplit(url).path.rstrip("/"))


def local_copy(url: str) -> Path:
    """A copy of the file as it is now or, if it cannot be reached, as it was last seen."""
    folder = data_home() / "weights" / _digest(url)
    name = name_in(url)
    try:
        with calling(url) as (files, path):
            # This is a digest of the size, the time and the tag that the server reports.
            copy = folder / f"{_digest(str(files.checksum(path)))}-{name}"
            if not copy.exists():
                import filelock

                folder.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(folder / "download.lock"):
                    if not copy.exists():
                        _download(files, path, copy)
            return copy
    except OSError as error:
        reason = "it cannot be found" if isinstance(error, FileNotFoundError) else error
        if (earlier := next(iter(_copies(folder)), None)) is None:
            raise Refused(f"Cannot download {url}: {reason}.") from error
        logger.warning(f"Using the earlier copy of {url}, since {reason}.")
        return earlier


def _download(files: Any, path: str, copy: Path) -> None:
    """Replace all that the folder of ``copy`` holds. The caller has locked it."""
    outdated = _copies(copy.parent)
    remove_partials(copy.parent)
    with staging(copy) as partial:
        files.get_file(path, str(partial))
    for earlier in outdated:
        earlier.unlink()


def _copies(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*-*"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
