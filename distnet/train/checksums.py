"""Checksums by which data and a model's file are known again: on another rank or path."""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np

from distnet.data import Dataset
from distnet.data.samples import as_samples
from distnet.train.config.model_section import Model, file_of


def all_in_memory(dataset: Dataset) -> str:
    """Samples that are read as they are needed show only in their statistics."""
    checksum, train, val = 0, dataset.train, dataset.val
    for values in (train.inputs, train.labels, val.inputs, val.labels, dataset.mean, dataset.std):
        if isinstance(values, np.ndarray):
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    return f"{len(train)} + {len(val)} samples with checksum {checksum:08x}"


def training_samples(dataset: Dataset) -> str:
    """Their number and their labels."""
    train = dataset.train
    if not isinstance(train.labels, np.ndarray):
        return f"{len(train)} with masks"
    checksum = zlib.crc32(np.ascontiguousarray(train.labels).data)
    return f"{len(train)} with the labels' checksum {checksum:08x}"


def glimpse(dataset: Dataset) -> str:
    """The checksum of each part's first, middle and last input, or of their central patches."""
    checksum, patch = 0, dataset.description.patch
    for inputs in (as_samples(split.inputs) for split in (dataset.train, dataset.val)):
        for row in sorted({0, len(inputs) // 2, len(inputs) - 1}) if len(inputs) else ():
            axes = zip(patch, inputs.shape_of(row), strict=False)
            window = [
                slice(max(0, end - size) // 2, min(end, (end + size) // 2)) for size, end in axes
            ]
            checksum = zlib.crc32(inputs.read(row, tuple(window)).tobytes(), checksum)
    return f"{checksum:08x}"


def model_name(model: Model | None) -> str:
    """``model.name``, with a file's checksum in place of its folder."""
    if model is None:
        return "a model given in Python"
    if (file := file_of(model.name)) is None:
        return model.name
    return f"{Path(model.name).name} with checksum {zlib.crc32(file.read_bytes()):08x}"
