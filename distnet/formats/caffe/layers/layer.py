"""What all of Caffe's layers share: reading options, declaring weights, and being found by type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distnet.core.tensor import Tensor
from distnet.formats.caffe.fillers import Filler
from distnet.formats.fields import Fields
from distnet.formats.imported import Blob
from distnet.graph.node import Array, Shape, ShapeError
from distnet.nn import Module

LAYERS: dict[str, type[Layer]] = {}
MANY = range(1, 2**16)
LONGEST_WINDOW = 4096


@dataclass(frozen=True)
class Weight:
    """One of a layer's blobs. Caffe's file has it in the shape ``stored``."""

    attribute: str
    stored: Shape
    filler: Filler
    channels: int = 0
    """If not 0, each row starts with an axis of this length, which is held last."""
    is_trained: bool = True

    @property
    def held(self) -> Shape:
        if self.channels and len(self.stored) > 2:
            return self.stored[0], *self.stored[2:], self.stored[1]
        return self.stored

    def converted(self, values: Array) -> Array:
        """``values`` from a file, as they are held."""
        if self.channels:
            values = np.swapaxes(values.reshape(self.stored[0], self.channels, -1), 1, 2)
        return values.reshape(self.held)


class Layer(Module):
    """A subclass reads its options in ``__init__``, and maps bottoms to tops in `compute`.

    The network sets an attribute for each of its `weights` before the first call.
    """

    bottoms: ClassVar[range] = range(1, 2)
    tops: ClassVar[range] = range(1, 2)

    def __init_subclass__(cls, is_abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not is_abstract:
            LAYERS[cls.__name__] = cls

    def __init__(self, fields: Fields) -> None:
        """``fields`` is the whole ``layer`` block."""

    def __call__(self, *bottoms: Blob) -> list[tuple[Tensor, bool]]:
        """The fields of each top's `Blob`. Tables of layers find a tensor only in such tuples."""
        tops = self.compute(*bottoms)
        return [(x.held, x.is_channels_last) for x in (tops if isinstance(tops, list) else [tops])]

    def compute(self, *bottoms: Any, **unused: Any) -> Blob | list[Blob]:
        raise ShapeError("Its result goes on to a loss, which is not supported.")

    def weights(self, *bottoms: Shape) -> list[Weight]:
        """Its blobs in Caffe's order, for bottoms of these shapes."""
        return []

    def from_file(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The values for its blobs, given those in a file."""
        return arrays


def options_of(fields: Fields, name: str) -> Fields:
    """A layer's own block. Its choice of ``engine`` changes no result."""
    options = fields.section(name)
    options.accept("engine")
    return options


def window_lengths(options: Fields, name: str, stem: str, least: int) -> list[int]:
    """The field ``name``, or else ``stem`` with ``_h`` and ``_w``. Empty if all are absent."""
    lengths = options.integers(name, least, LONGEST_WINDOW)
    sides = f"{stem}_h", f"{stem}_w"
    given = [side in options for side in sides]
    if not any(given):
        return lengths
    if lengths or (least and not all(given)):
        options.complain(name, f"should be given alone, or else both {' and '.join(sides)}")
    return [options.integer(side, least, least, most=LONGEST_WINDOW) for side in sides]


def per_axis(lengths: list[int], default: int, axes: int) -> Shape:
    """`window_lengths` for each of the spatial ``axes``."""
    if axes < 1 or len(lengths) not in (0, 1, axes):
        raise ShapeError(f"A window with {lengths} does not fit {max(axes, 0)} spatial axes.")
    return tuple(lengths if len(lengths) == axes else (lengths or [default]) * axes)


def reshaped(blob: Blob, shape: Sequence[int]) -> Blob:
    """The same values in Caffe's order."""
    if -1 not in shape and math.prod(shape) != blob.held.size:
        raise ShapeError(f"Shape {blob.shape} cannot become {tuple(shape)}.")
    return blob if tuple(shape) == blob.shape else Blob(blob.channels_first().reshape(*shape))
