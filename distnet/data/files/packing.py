"""Writing a data set as one HDF5 file, in the layout that `packed` describes."""

import json
import math
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from distnet.data.dataset import Dataset, Split
from distnet.data.files.packed import FORMAT, PARTS, VERSION
from distnet.data.samples import Samples, as_samples
from distnet.errors import Refused
from distnet.graph.node import Array
from distnet.redaction import redact

BLOCK_BYTES = 4 * 2**20
CHUNK_PLACES = 2**15
PLACES_AT_ONCE = 4096
PAGE_BYTES = 4096


def write_pack(dataset: Dataset, path: Path, workers: int, advance: Callable[[int], None]) -> None:
    """Write ``dataset`` to a new file. ``advance`` hears of each few bytes of `packed_bytes`."""
    needed, free = packed_bytes(dataset), shutil.disk_usage(path.parent).free
    if needed > free:
        raise Refused(
            f"The packed data takes {needed / 1e9:,.1f} GB, and {path.parent} has "
            f"{free / 1e9:,.1f} GB free. Choose another place, or for images a smaller size."
        )
    alignment = {"alignment_threshold": BLOCK_BYTES, "alignment_interval": PAGE_BYTES}
    # Nobody else knows of the file yet, and some file systems have no locks.
    with (
        h5py.File(path, "w", locking=False, **alignment) as file,
        ThreadPoolExecutor(workers) as pool,
    ):
        file.attrs.update(format=FORMAT, version=VERSION)
        file["description"] = json.dumps(dataset.description.as_json())
        if (record := dataset.record) and dataset.train.identities is not None:
            file["identified_by"] = json.dumps({"method": record.method, "columns": record.columns})
        for name, split in zip(PARTS, (dataset.train, dataset.val), strict=True):
            group = file.create_group(name)
            lazy = _lazy_parts(dataset, split)
            for role, samples in lazy.items():
                for block in _write_samples(group, role, samples, pool, 2 * workers):
                    advance(block.nbytes)
            if "labels" not in lazy:
                group["labels"] = split.labels
            if split.identities is not None:
                group["identities"] = split.identities
            _write_places(group, lazy["inputs"])


def packed_bytes(dataset: Dataset) -> int:
    """The size of the inputs and masks."""
    return sum(
        math.prod(samples.shape_of(row)) * samples.dtype.itemsize
        for split in (dataset.train, dataset.val)
        for samples in _lazy_parts(dataset, split).values()
        for row in range(len(samples))
    )


def _lazy_parts(dataset: Dataset, split: Split) -> dict[str, Samples]:
    masks = {"labels": as_samples(split.labels)} if dataset.description.target == "mask" else {}
    return {"inputs": as_samples(split.inputs), **masks}


def _write_samples(
    group: Any, role: str, samples: Samples, pool: Executor, ahead: int
) -> Iterator[Array]:
    """Gives each block of samples once it is written."""
    if all(samples.shape):
        stack = group.create_dataset(role, (len(samples), *samples.shape), samples.dtype)
        step = max(1, BLOCK_BYTES // (math.prod(samples.shape) * samples.dtype.itemsize))
        for start, block in _blocks(samples, step, pool, ahead):
            stack[start : start + step] = block
            yield block
        return
    each = group.create_group(role)
    axes = len(samples.shape) - (role == "inputs")
    side = 2 ** (int(math.log2(CHUNK_PLACES)) // axes)
    for row, block in _blocks(samples, 1, pool, ahead):
        # Chunks of equal length waste the least at the far edges.
        chunks = [math.ceil(length / math.ceil(length / side)) for length in block.shape[1:][:axes]]
        each.create_dataset(str(row), data=block[0], chunks=(*chunks, *block.shape[1:][axes:]))
        yield block


def _blocks(samples: Samples, step: int, pool: Executor, ahead: int) -> Iterator[tuple[int, Array]]:
    """Runs of samples in order, of which at most ``ahead`` are in memory."""
    waiting: deque[Future[tuple[int, Array]]] = deque()
    for start in range(0, len(samples), step):
        waiting.append(pool.submit(_read, samples, range(len(samples))[start : start + step]))
        if len(waiting) >= ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _read(samples: Samples, rows: Sequence[int]) -> tuple[int, Array]:
    block = np.empty((len(rows), *samples.shape_of(rows[0])), samples.dtype)
    samples.read_run(rows, block)
    return rows[0], block


def _write_places(group: Any, samples: Samples) -> None:
    places = group.create_dataset("places", (len(samples),), h5py.string_dtype())
    for start in range(0, len(samples), PLACES_AT_ONCE):
        rows = range(len(samples))[start : start + PLACES_AT_ONCE]
        texts = [redact(samples.place(row)).encode(errors="replace") for row in rows]
        places[start : rows.stop] = texts
