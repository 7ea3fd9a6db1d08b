"""Operators that read shapes, make constants and rearrange axes."""

import math
from typing import Literal

import numpy as np

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.formats.imported import Blob
from distnet.formats.onnx.operators.layout import held_alike
from distnet.formats.onnx.operators.table import Flag, Ints, Known, Like, operator, within_limit
from distnet.functions.precision import narrowed
from distnet.graph.node import Array, ShapeError, normalize_axis


@operator("Shape")
def shape_of(x: Like, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Like) -> Array:
    return np.array(x.held.size, np.int64)


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Array:
    if value is not None:
        return value
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    return np.array(value_ints if value_int is None else value_int, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Known, *, value: Array | None = None) -> Array:
    number = np.float32(0) if value is None else value.reshape(())
    return np.broadcast_to(number, within_limit(*shape.tolist()))


@operator("Range")
def number_range(start: Known, limit: Known, delta: Known, *, stash_type: Literal[1] = 1) -> Array:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    return (start.item() + np.arange(*within_limit(count)) * delta.item()).astype(start.dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Known, *, allowzero: Flag = 0) -> Tensor:
    lengths = enumerate(shape.tolist())
    return x.reshape([length if length or allowzero else x.shape[axis] for axis, length in lengths])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Known | None = None) -> Tensor:
    if axes is None:
        return x.reshape([length for length in x.shape if length != 1])
    for axis in sorted({normalize_axis(axis, x.shape) for axis in axes.ravel().tolist()})[::-1]:
        x = F.squeeze(x, axis)
    return x


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Known) -> Tensor:
    longer = (1,) * (x.ndim + axes.size)
    for axis in sorted(normalize_axis(axis, longer) for axis in axes.ravel().tolist()):
        x = F.expand_dims(x, axis)
    return x


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints = ()) -> Blob:
    if x.ndim > 3 and tuple(perm) == (0, x.ndim - 1, *range(1, x.ndim - 1)):
        return Blob(x, is_channels_last=True)
    return Blob(x.transpose(perm))


@operator("Expand")
def expand(x: Tensor, shape: Known) -> Tensor:
    return x.broadcast_to(np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@operator("Tile")
def tile(x: Tensor, repeats: Known) -> Tensor:
    pairs = list(zip(repeats.tolist(), x.shape, strict=True))
    apart = x.reshape([n for length in x.shape for n in (1, length)])
    repeated = apart.broadcast_to([n for pair in pairs for n in pair])
    return repeated.reshape([count * length for count, length in pairs])


@operator("Concat")
def concatenate(*parts: Blob, axis: int) -> Blob:
    if len({part.held.ndim for part in parts}) > 1:
        raise ShapeError(f"Shapes {[part.shape for part in parts]} cannot be concatenated.")
    held, is_last = held_alike(parts)
    joined = F.concatenate(held, Blob(held[0], is_last).axis(axis))
    # An FP32 class token does not widen the tokens that it joins.
    halves = [part for part in held if part.dtype.is_half]
    return Blob(narrowed(joined, *halves) if halves else joined, is_last)


@operator("Split", outputs=None)
def split(
    x: Blob, split: Known | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> list[Blob]:
    axis = x.axis(axis)
    length = x.held.shape[axis]
    step = math.ceil(length / outputs)
    sizes = np.diff(np.minimum(np.arange(outputs + 1) * step, length)) if split is None else split
    if len(sizes) != outputs or num_outputs not in (0, outputs):
        raise ShapeError(f"It has {outputs} outputs for {num_outputs or len(sizes)} pieces.")
    return [x.holding(piece) for piece in F.split(x.held, sizes.tolist(), axis)]


@operator("DepthToSpace")
def depth_to_space(x: Blob, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Blob:
    samples, _, height, width = x.shape
    if mode == "DCR":
        blocks, order = (blocksize, blocksize, -1), (0, 1, 3, 2, 4, 5)
    else:
        blocks, order = (-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    grid = x.channels_last().reshape(samples, height, width, *blocks).transpose(order)
    y = grid.reshape(samples, height * blocksize, width * blocksize, -1)
    return Blob(y, is_channels_last=True)


@operator("SpaceToDepth")
def space_to_depth(x: Blob, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Blob:
    samples, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    grid = x.channels_last().reshape(samples, rows, blocksize, columns, blocksize, channels)
    order = (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return Blob(grid.transpose(order).reshape(samples, rows, columns, -1), is_channels_last=True)
