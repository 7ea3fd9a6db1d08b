"""A run's folder that is not on this host, and how to tell one from its ``out``."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from distnet.urls import FILE_URL, is_url

KEEPER_VARIABLE = "DISTNET_KEEPER"
# Set for each task of a job array, since they all have the same command.
SUBFOLDER_VARIABLE = "DISTNET_SUBFOLDER"


class Remote(Protocol):
    """Names are relative paths. A call that does not get through raises ``OSError``."""

    def address(self) -> str:
        """The folder, as messages name it."""

    def names(self, folder: str) -> list[str]:
        """The files directly in ``folder``, which may be empty for the top."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, content: bytes) -> None:
        """After a `claim`, this raises `Failed` if another job has taken over."""

    def remove(self, name: str) -> None: ...

    def claim(self) -> None:
        """Keep other jobs out, or raise `Refused` if one is at work."""

    def release(self) -> None: ...

    def set_aside(self, patterns: Sequence[str]) -> str | None:
        """Move the files that match ``patterns``, if any, to a new folder, and give its name."""


def locate(out: str | os.PathLike[str]) -> Path | Remote:
    """The folder that ``out`` stands for in this process."""
    text = os.fspath(out)
    if subfolder := os.environ.get(SUBFOLDER_VARIABLE):
        text = posixpath.join(text, subfolder)
    if text.startswith(FILE_URL):
        return Path(text.removeprefix(FILE_URL))
    if is_url(text):
        from distnet.runs.storage.object_store import ObjectStore

        return ObjectStore(text)
    if keeper := os.environ.get(KEEPER_VARIABLE):
        from distnet.runs.storage.folder_server import kept_folder

        return kept_folder(keeper, text)
    return Path(text)
