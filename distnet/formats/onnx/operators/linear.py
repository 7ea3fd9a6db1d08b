"""Convolutions, matrix products and attention."""

from typing import Literal

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.formats.formulas import repeat
from distnet.formats.imported import Blob
from distnet.formats.onnx.operators.table import Filters, Flag, Ints, Weight, operator
from distnet.formats.onnx.operators.windows import AutoPad, pairs_of, spans, window_of
from distnet.graph.dtypes import DType
from distnet.graph.node import ShapeError


@operator("Conv")
def convolution(
    x: Blob,
    weight: Filters,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Blob:
    window = window_of(weight.shape[1:-1], strides, dilations, kernel_shape)
    pairs = pairs_of(window, x.shape[2:], auto_pad, pads)
    y = F.conv(x.channels_last(), weight, bias, window.stride, pairs, window.dilation, group)
    return Blob(y, is_channels_last=True)


@operator("ConvTranspose")
def transposed_convolution(
    x: Blob,
    weight: Filters,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Blob:
    window, lengths = window_of(weight.shape[1:-1], strides, dilations, kernel_shape), x.shape[2:]
    cuts, extras, zeros = [], [], [(0, 0)]
    for axis, (before, after) in enumerate(pairs_of(window, lengths, auto_pad, pads)):
        stride, extra = window.stride[axis], output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(lengths)] if output_shape else lengths[axis] * stride
            total = (lengths[axis] - 1) * stride + spans(window)[axis] + extra - wanted
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        # What lies past the last window is zeros, of which `deconv` makes less than a stride.
        beyond = max(extra - after, 0)
        cuts.append((before, max(after - extra, 0)))
        extras.append(min(beyond, stride - 1))
        zeros.append((0, beyond - extras[-1]))
    y = F.deconv(
        x.channels_last(), weight, None, window.stride, cuts, extras, window.dilation, group
    )
    y = F.pad(y, [*zeros, (0, 0)])
    return Blob(y if bias is None else y + bias.astype(y.dtype), is_channels_last=True)


@operator("Gemm")
def gemm(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    if weight.ndim != 2:
        raise ShapeError(f"Its weight is a matrix, not of shape {weight.shape}.")
    x = F.moveaxis(x, -1, -2) if transA and x.ndim > 1 else x
    y = matrix_product(x, weight.T if transB else weight) * alpha
    return y if bias is None or beta == 0 else y + (bias * beta).astype(y.dtype)


@operator("MatMul")
def matrix_product(x: Tensor, weight: Weight) -> Tensor:
    if x.dtype.is_float:
        return x @ weight
    return (x.astype(DType.float64) @ weight.astype(DType.float64)).astype(x.dtype)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    y = F.einsum(equation, *operands)
    return y if operands[0].dtype.is_float else y.astype(operands[0].dtype)


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    qk_matmul_output_mode: Literal[0] = 0,
    softcap: Literal[0] = 0,
) -> Tensor:
    is_joined = query.ndim == 3
    if is_joined:
        query = _in_heads(query, q_num_heads)
        key, value = _in_heads(key, kv_num_heads), _in_heads(value, kv_num_heads)
    # Neighbouring heads of the query may share one head of keys and values.
    key, value = (repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    if mask is not None and (missing := key.shape[2] - mask.shape[-1]) > 0 and mask.shape[-1] > 1:
        hidden = -float("inf") if mask.dtype.is_float else False
        mask = F.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, missing)], value=hidden)
    y = F.attention(query, key, value, mask, bool(is_causal), scale)
    return F.flatten(y.transpose(0, 2, 1, 3), 2) if is_joined else y


def _in_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
