"""Where each value of a config was written, so that an error can point there."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from distnet.errors import Refused
from distnet.spelling import fold
from distnet.train.config.names import Key


@dataclass(frozen=True)
class Origin:
    """A place such as ``cifar10.yaml:7``, the folder its paths start from, and a scalar's text."""

    place: str
    folder: Path
    text: str | None = None


class Origins:
    """The origin of each key. A key that was left out has that of the section around it."""

    def __init__(self, source: Origin) -> None:
        self.source = source
        self._by_key: dict[tuple[str, ...], Origin] = {(): source}

    def __getitem__(self, key: Key) -> Origin:
        folded = _folded(key)
        while folded not in self._by_key:
            folded = folded[:-1]
        return self._by_key[folded]

    def __setitem__(self, key: Key, origin: Origin) -> None:
        """Note a key's origin, and forget what an earlier value had inside it."""
        folded = _folded(key)
        self._by_key = {k: v for k, v in self._by_key.items() if k[: len(folded)] != folded}
        self._by_key[folded] = origin

    def refuse(self, key: Key, message: str) -> NoReturn:
        """Raise ``Refused`` with the place of ``key`` before ``message``."""
        raise Refused(f"{self[key].place}: {message}") from None


def _folded(key: Key) -> tuple[str, ...]:
    return tuple(fold(part) for part in key)
