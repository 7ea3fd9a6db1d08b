"""The data that ``distnet init``, ``pack`` and ``predict`` are given, as a ``data`` section."""

import re
from collections.abc import Sequence
from pathlib import Path

from distnet.config.data_section import Data
from distnet.config.loading import load_config
from distnet.config.names import find
from distnet.data import SOURCES
from distnet.data.text.source import TEXT_SOURCES

KEY = re.compile(r"[\w.-]+ *=")


def data_section(source: str, arguments: Sequence[str], is_text: bool = False) -> Data:
    """``source`` is a path or a known name. ``arguments`` are data keys, or further paths."""
    more, keys = paths_and_keys(arguments)
    paths, overrides = [source, *more], [f"data.{key.removeprefix('data.')}" for key in keys]
    section: dict[str, object] = {"path": paths if len(paths) > 1 else source}
    if len(paths) == 1 and find(source, [*SOURCES, *TEXT_SOURCES]) and not Path(source).exists():
        section = {"name": source}
    return load_config({"data": section}, overrides, model_given=True, is_text=is_text).data


def paths_and_keys(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Tell paths from ``key=value`` arguments. A URL or a file's name may have an ``=`` too."""
    keys = [word for word in arguments if KEY.match(word) and not Path(word).exists()]
    return [word for word in arguments if word not in keys], keys
