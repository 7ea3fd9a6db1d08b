"""Reading boxes out of NIfTI volumes, whose axes stay in the order of the file."""

import gzip
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from distnet.data.files.arrays.values import as_input, check_size
from distnet.data.files.locations import open_file, reading
from distnet.data.files.masks import whole_numbers
from distnet.data.samples import BadSample, Samples, Window, common_shape
from distnet.extras import needing
from distnet.graph.node import Array, Shape

with needing("nifti", "Reading NIfTI volumes"):
    import nibabel


@contextmanager
def open_volume(path: str) -> Iterator[Any]:
    """A nibabel image, whose values can be read inside the block."""
    with reading(path, "a NIfTI volume"), open_file(path) as file:
        stream = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        stream.seek(0)
        for form in (nibabel.Nifti1Image, nibabel.Nifti2Image):
            if form.header_class.may_contain_header(start):
                yield form.from_stream(stream)
                return
        raise ValueError("it has no NIfTI header")


class Grid(NamedTuple):
    """What a file's header says of its places."""

    path: str
    lengths: Shape
    channels: int
    directions: tuple[str, ...]
    """Where the axes point, if the header says."""

    def check_same(self, other: "Grid") -> None:
        if self.lengths != other.lengths:
            raise BadSample(
                f"{self.path} has shape {self.lengths}, but {other.path} has {other.lengths}."
            )
        if self.directions and other.directions and self.directions != other.directions:
            raise BadSample(
                f"The axes of {self.path} point to {''.join(self.directions)}, but those of "
                f"{other.path} to {''.join(other.directions)}. Save both in one orientation."
            )


class Volumes(Samples):
    """Volumes whose channels are a fourth axis, or several files."""

    def __init__(self, files: Sequence[Sequence[str]]) -> None:
        self._files = files
        self._shapes: list[Shape] = []
        self.grids: list[Grid] = []
        for paths in files:
            grids = [_grid(path) for path in paths]
            for grid in grids[1:]:
                grid.check_same(grids[0])
            self.grids.append(grids[0])
            self._shapes.append((*grids[0].lengths, sum(grid.channels for grid in grids)))
            first, last = self._shapes[0], self._shapes[-1]
            if (len(first), first[-1]) != (len(last), last[-1]):
                raise BadSample(
                    f"{paths[0]} has shape {last} with its channels, but {files[0][0]} has {first}."
                )
        self.shape, self.dtype = common_shape(self._shapes), np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self._files)

    def read(self, row: int, window: Window = ()) -> Array:
        boxes = [as_input(_read_box(path, window), self.dtype, path) for path in self._files[row]]
        return np.concatenate(boxes, axis=-1)

    def place(self, row: int) -> str:
        return self._files[row][0]

    def shape_of(self, row: int) -> Shape:
        return self._shapes[row]


class VolumeMasks(Samples):
    """A mask for each of some volumes, on the same grid."""

    def __init__(self, paths: Sequence[str], volumes: Volumes) -> None:
        self._paths, self._volumes = paths, volumes
        self.shape, self.dtype = volumes.shape[:-1], np.dtype(np.int32)
        for path, volume in zip(paths, volumes.grids, strict=True):
            mask = _grid(path)
            mask.check_same(volume)
            if mask.channels != 1:
                raise BadSample(
                    f"{path} has {mask.channels} channels, but a mask has one class number at "
                    "each place."
                )

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, row: int, window: Window = ()) -> Array:
        return whole_numbers(_read_box(self._paths[row], window)[..., 0], self._paths[row])

    def place(self, row: int) -> str:
        return self._paths[row]

    def shape_of(self, row: int) -> Shape:
        return self._volumes.shape_of(row)[:-1]


def _grid(path: str) -> Grid:
    with open_volume(path) as volume:
        lengths, channels = volume.shape[:3], math.prod(volume.shape[3:])
        check_size(path, (*lengths, channels))
        is_oriented = volume.header["sform_code"] or volume.header["qform_code"]
        directions = nibabel.aff2axcodes(volume.affine) if is_oriented else ()
        return Grid(path, lengths, channels, tuple(map(str, directions)))


def _read_box(path: str, window: Window) -> Array:
    with open_volume(path) as volume:
        box = np.array(volume.dataobj[(*window, ...)])
        return box.reshape(*box.shape[:3], -1)
