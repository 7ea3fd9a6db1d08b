"""A run's folder that is not on this host."""

from collections.abc import Sequence
from typing import Protocol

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
