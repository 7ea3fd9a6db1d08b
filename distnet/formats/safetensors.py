"""A model's arrays in a safetensors file, with a description of how to rebuild it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from distnet.atomic import write_atomically
from distnet.errors import Refused

FORMAT_VERSION = 1

# The library writes metadata keys in random order, so one key keeps equal models byte-identical.
METADATA_KEY = "distnet"


def save_model(
    path: str | Path, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]
) -> None:
    """Write ``arrays`` and a ``description`` made of JSON's types, replacing ``path`` whole."""
    header = json.dumps({"format_version": FORMAT_VERSION, "description": dict(description)})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(Path(path), save(contiguous, metadata={METADATA_KEY: header}))


def load_model(path: str | Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the description that ``save_model`` wrote."""
    with opened(path, str(path)) as file:
        description = _own_description(file, str(path))
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, description


def read_description(path: str | Path) -> dict[str, Any]:
    """The description alone."""
    with opened(path, str(path)) as file:
        return _own_description(file, str(path))


@contextmanager
def opened(path: str | Path, name: str) -> Iterator[Any]:
    """The library's reader for any program's file, which messages call ``name``."""
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except FileNotFoundError as error:
        raise Refused(f"{name} does not exist.") from error
    except (OSError, SafetensorError) as error:
        raise Refused(f"{name} is not a readable safetensors file: {error}.") from error


def description_in(file: Any, name: str) -> dict[str, Any] | None:
    """That of an `opened` file, or None if another program wrote it."""
    metadata = file.metadata() or {}
    if METADATA_KEY not in metadata:
        return None
    try:
        header = json.loads(metadata[METADATA_KEY])
        if header["format_version"] > FORMAT_VERSION:
            raise Refused(
                f"{name} has format version {header['format_version']}, and this distnet reads "
                f"up to {FORMAT_VERSION}. Upgrade distnet."
            )
        return {**header["description"]}
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(f"{name} is damaged: its description cannot be read.") from error


def _own_description(file: Any, name: str) -> dict[str, Any]:
    if (description := description_in(file, name)) is None:
        raise Refused(f"{name} was not saved by distnet: it does not describe its model.")
    return description
