"""A model's arrays in a safetensors file, with a description of how to rebuild it."""

import hashlib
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


class DamagedModel(Refused):
    """A model's file that is not as it was written."""


def save_model(
    path: str | Path, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]
) -> None:
    """Write ``arrays`` and a ``description`` made of JSON's types, replacing ``path`` whole."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    stored = {"description": dict(description), "sha256": _digest(contiguous)}
    header = json.dumps({"format_version": FORMAT_VERSION, **stored})
    write_atomically(Path(path), save(contiguous, metadata={METADATA_KEY: header}))


def load_model(path: str | Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the description that ``save_model`` wrote."""
    with opened(path, str(path)) as file:
        description = _own_description(file, str(path))
        names = file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
        # Files of version 0.1 have no checksum.
        expected = json.loads(file.metadata()[METADATA_KEY]).get("sha256")
    if expected and expected != _digest(arrays):
        raise DamagedModel(f"{path} is damaged: its weights do not match their checksum.")
    return arrays, description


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
        raise DamagedModel(f"{name} is not a readable safetensors file: {error}.") from error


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
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedModel(f"{name} is damaged: its description cannot be read.") from error


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _own_description(file: Any, name: str) -> dict[str, Any]:
    if (description := description_in(file, name)) is None:
        raise Refused(f"{name} was not saved by distnet: it does not describe its model.")
    return description
