"""Writes what the ``predict`` of a user's own task gives for some files."""

from __future__ import annotations

import csv
import itertools
import math
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from distnet import functions as F
from distnet.atomic import replacing
from distnet.checkpoint.loading import Saved
from distnet.config import Config
from distnet.core.context import using
from distnet.core.jit import jit
from distnet.core.tensor import Tensor
from distnet.data.augment import Batch, evaluation_view
from distnet.data.files import read_inputs_and_ids
from distnet.data.labelled import normalized
from distnet.data.python.layout import as_tensor_type
from distnet.errors import Refused
from distnet.graph.dtypes import DType
from distnet.graph.node import Array, ShapeError
from distnet.inference.settings import device_and_precision
from distnet.inference.writers import WRITTEN_BY, inert
from distnet.redaction import redact
from distnet.runs.folder import strict_json
from distnet.training.task_setup import task_for

# A table has at most so many columns for one output.
MAX_COLUMNS = 4096


class TaskOutputs:
    """The outputs by name, for one batch of the inputs in ``paths`` after another."""

    def __init__(
        self, saved: Saved, config: Config, paths: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self._saved = saved
        self._config = config
        self._task = task_for(config, saved.description)
        self._size = config.train.micro_batch or config.train.batch_size
        self.ids: Mapping[str, Sequence[str]] = {}
        if "sample" in saved.description.recipe:
            self.places, chunks = self._arrays(paths)
        else:
            self.places, chunks = self._files(paths, options)
        batches = self._run(chunks)
        self.first = next(batches)
        self._batches = itertools.chain([self.first], batches)

    def header(self) -> list[str]:
        """The columns of a table: one for each number that an input gives."""
        columns = []
        for name, values in self.first.items():
            width = math.prod(values.shape[1:])
            if values.ndim > 2 or width > MAX_COLUMNS:
                problem = f"{name} has shape {values.shape[1:]} for each input"
                raise Refused(f"{problem}, which a table cannot hold. Add --out outputs.h5.")
            columns += [name] if values.ndim == 1 else [f"{name}_{n}" for n in range(width)]
        return ["input", *columns, *self.ids]

    def rows(self) -> Iterator[list[Any]]:
        each = (row for batch in self._batches for row in zip(*batch.values(), strict=True))
        for number, outputs in enumerate(each):
            cells = [_plain(value) for output in outputs for value in output.ravel().tolist()]
            yield [self.places[number], *cells, *(ids[number] for ids in self.ids.values())]

    def write_table(self, out: Path | None, as_json: bool) -> None:
        header = self.header()
        if out is None and as_json:
            print(strict_json([dict(zip(header, x, strict=True)) for x in self.rows()], indent=2))
        elif out is None:
            self._write_rows(sys.stdout)
        else:
            with replacing(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                self._write_rows(file)

    def write_hdf5(self, out: Path) -> None:
        import h5py

        with replacing(out) as partial, h5py.File(partial, "w", locking=False) as file:
            file.attrs["written_by"] = WRITTEN_BY
            file.create_dataset("inputs", data=self.places, dtype=h5py.string_dtype())
            for column, cells in self.ids.items():
                file.create_dataset(f"ids/{column}", data=cells, dtype=h5py.string_dtype())
            for number, batch in enumerate(self._batches):
                for name, values in batch.items():
                    shape, first = (len(self.places), *values.shape[1:]), number * self._size
                    stored = file.require_dataset(name, shape, values.dtype)
                    stored[first : first + len(values)] = values

    def _write_rows(self, file: Any) -> None:
        table = csv.writer(file, lineterminator="\n")
        table.writerows(map(inert, row) for row in itertools.chain([self.header()], self.rows()))

    def _run(self, chunks: Iterator[Any]) -> Iterator[dict[str, Array]]:
        device, precision = device_and_precision(self._config)
        predict, seed = jit(self._predict), self._config.train.seed
        for chunk in chunks:
            with using(device=device, precision=precision, seed=seed, training=False):
                outputs = {name: x.numpy() for name, x in predict(chunk).items()}
            yield outputs

    def _predict(self, chunk: Any) -> dict[str, Tensor]:
        description, batch = self._saved.description, chunk
        if "sample" not in description.recipe:
            inputs = evaluation_view(normalized(chunk, description), self._saved.shape)
            batch = Batch(inputs, F.zeros(len(inputs), DType.int32), (), description)
        try:
            found = self._task.predict(self._saved.model, batch)
        except (KeyError, IndexError) as error:
            raise Refused(f"The task's predict asks for {error}, which the inputs lack.") from error
        named = dict(found) if isinstance(found, Mapping) else {"output": found}
        count = len(chunk if isinstance(chunk, Tensor) else next(iter(_values(chunk))))
        if not all(isinstance(x, Tensor) and x.shape[:1] == (count,) for x in named.values()):
            raise ShapeError("A task's predict should give a tensor or a dict, with samples first.")
        return {name: x.astype(x.dtype.wide) if x.dtype.is_half else x for name, x in named.items()}

    def _files(
        self, paths: Sequence[str], options: Mapping[str, Any]
    ) -> tuple[list[str], Iterator[Array]]:
        inputs, self.ids = read_inputs_and_ids(paths, self._saved.description, options)
        if not all(inputs.shape):
            raise Refused("These inputs differ in size. Give them one size at a time.")
        rows = range(len(inputs))
        chunks = (
            np.stack([inputs.read(row) for row in rows[first : first + self._size]])
            for first in rows[:: self._size]
        )
        return [redact(inputs.place(row)) for row in rows], chunks

    def _arrays(self, paths: Sequence[str]) -> tuple[list[str], Iterator[Any]]:
        recipe = self._saved.description.recipe
        arrays = _read_arrays(paths)
        count = len(next(iter(arrays.values())))
        if recipe["sample"] == "dict" and Path(paths[0]).suffix == ".npy":
            arrays = {recipe["fields"][0]: arrays[""]}
        needed = [f"{name}_mask" for name in recipe["ragged"] if name in arrays]
        if missing := [x for x in needed if x not in arrays and not x.endswith("_mask_mask")]:
            raise Refused(f"{paths[0]} needs {missing[0]}, which is true where it is not padding.")

        def chunk(rows: slice) -> Any:
            named = {name: as_tensor_type(values[rows]) for name, values in arrays.items()}
            if recipe["sample"] == "dict":
                return named
            is_lone = recipe["sample"] == "array" and not recipe["ragged"]
            return next(iter(named.values())) if is_lone else tuple(named.values())

        starts = range(0, count, self._size)
        places = [f"{paths[0]}[{row}]" for row in range(count)]
        return places, (chunk(slice(first, first + self._size)) for first in starts)


def _read_arrays(paths: Sequence[str]) -> dict[str, Array]:
    advice = "Give one .npy file with a sample in each row, or an .npz file with such arrays."
    if len(paths) > 1 or Path(paths[0]).suffix not in (".npy", ".npz"):
        raise Refused(f"This model was trained on Python samples. {advice}")
    try:
        loaded = np.load(paths[0], mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            arrays = {"": loaded}
        else:
            with closing(loaded):
                arrays = dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Refused(f"Cannot read {paths[0]}: {error}") from error
    lengths = {values.shape[:1] for values in arrays.values()}
    are_numbers = all(values.dtype.kind in "biuf" for values in arrays.values())
    if len(lengths) != 1 or lengths & {(), (0,)} or not are_numbers:
        raise Refused(f"The arrays in {paths[0]} should be numbers, with as many rows. {advice}")
    return arrays


def _values(chunk: Any) -> Any:
    return chunk.values() if isinstance(chunk, Mapping) else chunk


def _plain(value: float) -> float:
    return float(f"{value:.8g}") if isinstance(value, float) else value
