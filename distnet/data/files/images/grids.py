"""Where a NIfTI file's voxels lie in space, and turning its axes to another orientation."""

import gzip
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from distnet.data.files.arrays.values import check_size
from distnet.data.files.locations import open_file, reading
from distnet.data.samples import Window
from distnet.extras import needing
from distnet.graph.node import Array, Shape

with needing("nifti", "Reading NIfTI volumes"):
    import nibabel

OPPOSITE = dict(zip("RASLPI", "LPIRAS", strict=True))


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


class Turn(NamedTuple):
    """A reordering and mirroring of a file's spatial axes, which moves no voxel in space."""

    order: tuple[int, ...]
    """For each axis of the result, the file's axis that it is."""
    mirrored: tuple[int, ...] = ()
    """The file's axes that are reversed."""

    def apply(self, values: Array) -> Array:
        rest = range(len(self.order), values.ndim)
        return np.flip(values, self.mirrored).transpose(*self.order, *rest)

    def undo(self, values: Array) -> Array:
        rest = range(len(self.order), values.ndim)
        return np.flip(values.transpose(*np.argsort(self.order), *rest), self.mirrored)

    def lengths(self, in_file: Shape) -> Shape:
        return tuple(in_file[axis] for axis in self.order)

    def axes(self, in_file: str) -> str:
        """Where the axes of the result point, given where those of the file do."""
        letters = [OPPOSITE[x] if axis in self.mirrored else x for axis, x in enumerate(in_file)]
        return "".join(letters[axis] for axis in self.order)

    def file_window(self, window: Window, in_file: Shape) -> Window:
        """The box of a file of these lengths that becomes ``window`` of the result."""
        box = [slice(None)] * len(in_file)
        for axis, part in zip(self.order, window, strict=False):
            start, stop, _ = part.indices(end := in_file[axis])
            box[axis] = slice(end - stop, end - start) if axis in self.mirrored else part
        return tuple(box)


class Grid(NamedTuple):
    """What a file's header says of its voxels."""

    path: str
    lengths: Shape
    channels: int
    axes: str
    """Where the axes point, such as RAS for right, anterior and superior. Empty if unknown."""
    affine: Array
    """From a voxel's indices and a 1 to its position in space."""

    def turn_to(self, axes: str) -> Turn:
        """The turn that makes the axes point to ``axes``. None is made if either is unknown."""
        own = [{letter, OPPOSITE[letter]} for letter in self.axes]
        order = [axis for letter in axes for axis, line in enumerate(own) if letter in line]
        if not len(order) == len(axes) == len(self.lengths):
            return Turn(tuple(range(len(self.lengths))))
        mirrored = [axis for axis, letter in enumerate(self.axes) if letter not in axes]
        return Turn(tuple(order), tuple(mirrored))

    def corners(self, turn: Turn) -> Array:
        """The positions of the corner voxels, in the order that they have after ``turn``."""
        ends = [(0, length - 1) for length in self.lengths]
        indices = np.reshape(list(itertools.product(*ends)), (*[2] * len(ends), -1))
        positions = turn.apply(indices) @ self.affine[:3, : len(ends)].T + self.affine[:3, 3]
        return positions.reshape(-1, 3)

    def voxels_apart(self, offsets: Array) -> float:
        """The largest of some offsets in space, in steps along one of this grid's axes."""
        return float(np.abs(offsets @ np.linalg.pinv(self.affine[:3, :3]).T).max())


def read_grid(path: str) -> Grid:
    with open_volume(path) as volume:
        lengths, channels = volume.shape[:3], math.prod(volume.shape[3:])
        check_size(path, (*lengths, channels))
        is_oriented = volume.header["sform_code"] or volume.header["qform_code"]
        letters = nibabel.aff2axcodes(volume.affine)[: len(lengths)] if is_oriented else ()
        axes = "".join(letters) if all(letters) else ""
        return Grid(path, lengths, channels, axes, volume.affine)
