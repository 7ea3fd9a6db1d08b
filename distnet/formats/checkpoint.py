"""The state of a run in an HDF5 file, whose user block holds a digest of all that follows."""

import hashlib
import io
import itertools
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from distnet.errors import Refused

FORMAT_VERSION = 1
USER_BLOCK_BYTES = 512

# Every format version starts with these two lines, so that damage is told from a newer format.
DIGEST_LINE = b"distnet checkpoint, sha256 %s\n"
SIZE_LINE = b"%d bytes\n"
HEADER = re.compile(rb"distnet checkpoint, sha256 (?P<digest>[0-9a-f]{64})\n(?P<size>\d+) bytes\n")


class Damaged(Exception):
    """A checkpoint that cannot be trusted. The message says why, without naming the file."""


@dataclass(frozen=True)
class Checkpoint:
    """The ``arrays`` after ``step`` steps, by group and name, and ``details`` in JSON's types."""

    step: int
    arrays: Mapping[str, Mapping[str, np.ndarray]]
    details: Mapping[str, Any] = field(default_factory=dict)


def encode(checkpoint: Checkpoint) -> memoryview:
    """The content of the file. It is made in memory, so that HDF5 never meets a full disk."""
    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w", userblock_size=USER_BLOCK_BYTES) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["step"] = checkpoint.step
        file.attrs["details"] = json.dumps(dict(checkpoint.details))
        for group_name, arrays in checkpoint.arrays.items():
            _write_group(file.create_group(group_name), arrays)

    content = image.getbuffer()
    start = len(DIGEST_LINE % bytes(64))
    size_line = SIZE_LINE % len(content)
    content[start:USER_BLOCK_BYTES] = size_line.ljust(USER_BLOCK_BYTES - start, b"\0")
    content[:start] = DIGEST_LINE % hashlib.sha256(content[start:]).hexdigest().encode()
    return content


def read_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint in ``path``. This raises `Damaged`, or `Refused` for a newer format."""
    content = verified_content(path)
    import h5py

    with h5py.File(io.BytesIO(content), "r") as file:
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise Refused(
                f"{path} has format version {version}, and this distnet reads up to "
                f"{FORMAT_VERSION}. Upgrade distnet."
            )
        arrays: dict[str, dict[str, np.ndarray]] = {group: {} for group in file}

        def collect(full_name: str, member: Any) -> None:
            if isinstance(member, h5py.Dataset):
                group, _, name = full_name.partition("/")
                arrays[group][member.attrs.get("name", name)] = member[...]

        file.visititems(collect)
        return Checkpoint(int(file.attrs["step"]), arrays, json.loads(file.attrs["details"]))


def verified_content(path: Path) -> bytes:
    """The bytes of ``path``, if they are those that were written. HDF5 can crash on others."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Damaged(f"it cannot be read ({error.strerror})") from error
    header = HEADER.match(content[:USER_BLOCK_BYTES])
    if header is None:
        raise Damaged("it does not start with a checkpoint's header")
    if len(content) != int(header["size"]):
        raise Damaged(f"it has {len(content):,} bytes instead of {int(header['size']):,}")
    digest = hashlib.sha256(memoryview(content)[header.start("size") :]).hexdigest()
    if digest != header["digest"].decode():
        raise Damaged("its content does not match its checksum")
    return content


def _write_group(group: Any, arrays: Mapping[str, np.ndarray]) -> None:
    for position, (name, array) in enumerate(arrays.items()):
        stored = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        if _is_hdf5_path(name, arrays):
            group[name] = stored
        else:
            group.create_dataset(f"#{position}", data=stored).attrs["name"] = name


def _is_hdf5_path(name: str, names: Collection[str]) -> bool:
    """Whether HDF5 keeps ``name`` as it is. Imported networks have slashes anywhere in theirs."""
    parts = name.split("/")
    groups = itertools.accumulate(parts[:-1], "{}/{}".format)
    return {"", "."}.isdisjoint(parts) and not any(group in names for group in groups)
