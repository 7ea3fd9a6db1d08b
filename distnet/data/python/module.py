"""The data module for a Python data set that feeds a custom task."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from distnet.core.placement import even_share
from distnet.core.tensor import Tensor
from distnet.data.dataset import RANDOM
from distnet.data.description import VERSION, Description
from distnet.data.loader import DataModule, Loader, Shard
from distnet.data.python.collating import Collated
from distnet.data.python.layout import Layout, Sample, bucket_for
from distnet.data.python.loader import PythonLoader
from distnet.data.python.reading import VALIDATION_EPOCH, SampleStream, has_length, read_rows
from distnet.data.reading import Readers
from distnet.data.sampler import InOrder, Sampler
from distnet.data.samples import BadSample
from distnet.errors import Refused
from distnet.graph.dtypes import as_dtype
from distnet.graph.node import Array, input_node

# How many samples of each split, or from a stream's start, give the layout and the fingerprint.
EXAMPLES = 64
# Worker processes pay off once reading a rank's share of a batch takes this long.
HEAVY_SECONDS = 0.002


class PythonData(DataModule):
    """The data module for Python samples, which are arrays, or tuples or dicts of arrays.

    Nothing is normalised or transposed.

    Args:
        train: A map-style data set, with ``len`` and indexing, or else any iterable.
        val: Another map-style data set, or the fraction of a map-style ``train`` to hold out.
        seed: With the epoch and a sample's index, it seeds the generators of Python, NumPy and
            PyTorch before each sample is read.
        workers: The worker processes on each rank. By default, they are used if reading is slow.
    """

    classes = 0

    def __init__(self, name: str, train: Any, val: Any, seed: int, workers: int | None) -> None:
        _check_kinds(train, val)
        self.name, self._seed, self._workers = name, seed, workers
        self._train, self._val = train, train if isinstance(val, float) else val
        self._stream = None if has_length(train) else SampleStream(train, seed, EXAMPLES)
        self._train_rows, self._val_rows = _rows(0 if self._stream else len(train), val)
        self.train_samples = None if self._stream else len(self._train_rows)
        self.val_samples = len(self._val_rows)
        self.is_held_out_by_position = isinstance(val, float) and self.val_samples > 0
        if self.train_samples == 0:
            raise Refused("The data has no training samples.")

        first = self._read_examples()
        # The second reading is timed, since the first may have loaded libraries.
        started, self._examples = time.perf_counter(), self._read_examples()
        self._seconds_each = (time.perf_counter() - started) / len(first)
        checksum = _checksum(first)
        self._checksum = checksum if checksum == _checksum(self._examples) else RANDOM
        self._layout = Layout(first, _padding(train, self._val, first))
        self.shape = self._layout.fields[0].shape
        if self._checksum == RANDOM:
            self.notes = (
                "The data draws from a random generator of its own, so runs do not repeat. Those "
                "of random, numpy.random and torch are seeded for each sample.",
            )

    @property
    def description(self) -> Description:
        layout = self._layout
        kind = "array" if layout.structure is None else type(layout.structure).__name__
        recipe = {"version": VERSION, "sample": kind, "fields": [x.name for x in layout.fields]}
        recipe["ragged"] = [field.name for field in layout.ragged]
        recipe |= {"collated": True} if isinstance(self._train, Collated) else {}
        recipe["forms"] = {
            field.name: {"axes": len(field.shape), "dtype": field.dtype.name}
            for field in layout.fields
        }
        mean, std = np.zeros(1, np.float32), np.ones(1, np.float32)
        return Description(self.shape, (), mean, std, recipe=recipe)

    @property
    def fingerprint(self) -> Mapping[str, str]:
        """The split sizes and a checksum of some samples, to detect that the data has changed."""
        samples = f"{self.train_samples or 'a stream'} and {self.val_samples} for validation"
        unused = dict.fromkeys(["classes", "labels", "masks"], "")
        return {"samples": samples, "inputs": self._checksum, **unused}

    def first_inputs(self, readers: Readers) -> Array:
        """The first field of some training samples."""
        examples = self._examples[: min(EXAMPLES, self.train_samples or EXAMPLES)]
        return self._layout.stack(examples, bucket_for(self._layout.lengths(examples)))[0]

    def padded_both_ways(self) -> tuple[Any, Any] | None:
        """A small batch of arrays without padding, and with it. None if no example needs any."""
        layout = self._layout

        def padding_of(sample: Sample) -> int:
            lengths = layout.lengths([sample])
            return sum(bucket_for(lengths)) - sum(lengths)

        if not padding_of(sample := max(self._examples, key=padding_of)):
            return None
        lengths = tuple(layout.lengths([sample]))
        tight, padded = (layout.stack([sample] * 2, x) for x in (lengths, bucket_for(lengths)))
        return layout.batch_of(tight), layout.batch_of(padded)

    def steps_per_epoch(self, batch_size: int) -> int | None:
        return self.train_samples and self.train_samples // batch_size

    def example(self, count: int) -> Any:
        shapes = self._layout.shapes(bucket_for([x.shape[0] for x in self._layout.ragged]))
        nodes = [input_node((count, *shape), as_dtype(dtype)) for shape, dtype in shapes]
        return self._layout.batch_of([Tensor(node) for node in nodes])

    def train_loader(self, shard: Shard) -> Loader:
        if stream := self._stream:

            def read_stream(number: int) -> list[Sample]:
                return stream.read([number * shard.batch_size + place for place in shard.places])

            return PythonLoader(read_stream, self._layout, shard, workers=0)
        sampler = Sampler(len(self._train_rows), shard.batch_size, self._seed)

        def read(number: int) -> list[Sample]:
            rows = self._train_rows[sampler.indices(number)[shard.places]]
            epoch = number // sampler.steps_per_epoch
            return read_rows(self._train, rows.tolist(), self._seed, epoch)

        return PythonLoader(read, self._layout, shard, self._workers_for(shard))

    def val_loader(self, shard: Shard) -> Loader:
        sampler = InOrder(self.val_samples, shard.batch_size)

        def read(number: int) -> list[Sample]:
            rows = self._val_rows[sampler.indices(number)[shard.places]]
            return read_rows(self._val, rows.tolist(), self._seed, VALIDATION_EPOCH)

        return PythonLoader(read, self._layout, shard, self._workers_for(shard))

    def faults(self, shard: Shard) -> list[str]:
        found = []
        for dataset, rows in (self._train, self._train_rows), (self._val, self._val_rows):
            for row in rows[even_share(len(rows), shard.ranks.size, shard.ranks.rank)].tolist():
                try:
                    self._layout.check(read_rows(dataset, [row], self._seed, 0))
                except BadSample as fault:
                    found.append(str(fault))
        return found

    def _read_examples(self) -> list[Sample]:
        train = read_rows(self._train, _spread(self._train_rows), self._seed, 0)
        val = read_rows(self._val, _spread(self._val_rows), self._seed, VALIDATION_EPOCH)
        return [*(self._stream.first if self._stream else train), *val]

    def _workers_for(self, shard: Shard) -> int:
        is_heavy = self._seconds_each * len(shard.places) > HEAVY_SECONDS
        # By default there are two reading threads for each core, and a process needs a whole one.
        return self._workers or (max(1, shard.readers.workers // 2) if is_heavy else 0)


def _check_kinds(train: Any, val: Any) -> None:
    if any(getattr(part, "batch_sampler", None) is not None for part in (train, val)):
        raise Refused(
            "The data is a loader, each of whose batches would count as one sample. Give its "
            "dataset, and set train.batch_size and data.workers."
        )
    if isinstance(train, Mapping | str) or not (has_length(train) or isinstance(train, Iterable)):
        raise Refused(
            f"The data is a {type(train).__name__}. Give an object whose len and indexing give "
            "samples, such as a list of dicts, or an iterable of samples."
        )
    if isinstance(val, float):
        if not 0 <= val < 1:
            raise Refused(f"data.val is the share to hold out, from 0 to below 1, not {val:g}.")
    elif val is train:
        raise Refused("The validation samples are the training samples. Give others, or a share.")
    elif isinstance(val, Mapping) or not has_length(val):
        raise Refused("The validation samples need len and indexing, as a list has.")


def _padding(train: Any, val: Any, examples: Sequence[Sample]) -> dict[str, Any] | None:
    """The values with which the ``collate_fn`` pads, if the samples have come through one."""
    if not isinstance(train, Collated):
        return None
    padding = (val.padding if isinstance(val, Collated) else {}) | train.padding
    if unknown := [x.name for x in Layout(examples).ragged if x.name not in padding]:
        raise Refused(
            f"{unknown[0]} differs in length among too few samples to show how the collate_fn pads "
            "it. Pad it to a fixed length."
        )
    return padding


def _rows(count: int, val: Any) -> tuple[Array, Array]:
    """The indices of the training and the validation samples. The split ignores the run's seed."""
    if not isinstance(val, float):
        return np.arange(count), np.arange(len(val))
    order, held_out = np.random.default_rng(0).permutation(count), round(count * val)
    return np.sort(order[held_out:]), np.sort(order[:held_out])


def _spread(rows: Array) -> list[int]:
    places = np.linspace(0, len(rows) - 1, min(len(rows), EXAMPLES)).astype(int)
    return list(rows[places].tolist())


def _checksum(samples: Sequence[Sample]) -> str:
    checksum = 0
    for sample in samples:
        for array in sample.arrays.values():
            checksum = zlib.crc32(array.tobytes(), checksum)
    return f"{checksum:08x}"
