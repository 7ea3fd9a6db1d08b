"""The data that ``distnet init``, ``pack`` and ``predict`` are given, as a ``data`` section."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distnet.config.data_section import Data, Feeding
from distnet.config.loading import load_config
from distnet.config.names import find
from distnet.config.sections import Config
from distnet.data import SOURCES
from distnet.data.text.source import TEXT_SOURCES, TextFiles, as_list
from distnet.errors import Refused

if TYPE_CHECKING:
    from distnet.data.text.module import TextData
    from distnet.data.text.opening import Needs

KEY = re.compile(r"[\w.-]+ *=")


def data_section(source: str, arguments: Sequence[str], is_text: bool = False) -> Data:
    """``source`` is a path or a known name. ``arguments`` are data keys, or further paths."""
    section, overrides = _section(source, arguments)
    return load_config({"data": section}, overrides, model_given=True, is_text=is_text).data


def text_config(source: str, arguments: Sequence[str], model: str | None) -> Config | None:
    """A config of the data and ``model``, if the model, a key or the files say that it is text."""
    section, overrides = _section(source, arguments)
    if model is not None:
        config = load_config({"model": {"name": model}, "data": section}, overrides)
        if not (config.model and config.model.takes_text and config.data.is_text):
            raise Refused(
                "--model is for text, and takes gpt2, llama, bert, or hf:REPO or a folder with a "
                "model of text. For other data, leave it out, and set model.name in the config."
            )
        return config
    keys = {override.removeprefix("data.").partition("=")[0].strip() for override in overrides}
    is_text = False
    if "path" in section and keys <= {*TextFiles.__annotations__, *Feeding.model_fields}:
        from distnet.data.text.recognizing import looks_like_text

        is_text = looks_like_text(as_list(section["path"]))
    config = load_config({"data": section}, overrides, model_given=True, is_text=is_text)
    return config if config.data.is_text else None


def text_needs(config: Config) -> "Needs":
    """What the model of ``config``, if it has one, asks of its text."""
    needs, model = config.data.text_needs(), config.model
    if model is None:
        return needs
    kind = "classes" if model.is_causal is False else None
    return replace(needs, repository=model.repository, max_length=model.max_length, kind=kind)


def text_of(config: Config) -> "TextData":
    """The text of ``config``, as its model would be trained on it."""
    needs = text_needs(config)
    return config.data.read_text(
        repository=needs.repository, max_length=needs.max_length, kind=needs.kind
    )


def _section(source: str, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The section's source, and its other keys as overrides."""
    more, keys = paths_and_keys(arguments)
    paths, overrides = [source, *more], [f"data.{key.removeprefix('data.')}" for key in keys]
    if not more and find(source, [*SOURCES, *TEXT_SOURCES]) and not Path(source).exists():
        return {"name": source}, overrides
    return {"path": paths if more else source}, overrides


def paths_and_keys(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Tell paths from ``key=value`` arguments. A URL or a file's name may have an ``=`` too."""
    keys = [word for word in arguments if KEY.match(word) and not Path(word).exists()]
    return [word for word in arguments if word not in keys], keys
