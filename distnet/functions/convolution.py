"""Dense and convolutional layers. Operands and result are in the precision in force."""

from distnet.core.tensor import Tensor, lift, product_operands
from distnet.functions.windows import Lengths, Padding, padding_pairs, per_axis, spatial_lengths
from distnet.graph.convolution import Convolution, Geometry, InputGradient
from distnet.graph.node import ShapeError
from distnet.graph.windows import Window

__all__ = ["conv", "deconv", "depthwise_conv", "linear"]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``: ``(..., inputs)`` to ``(..., outputs)``.

    ``weight`` is ``(outputs, inputs)`` and ``bias`` is ``(outputs,)``. nnabla's ``affine`` stores
    the weight transposed.
    """
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"A weight {weight.shape}, as (outputs, inputs), does not fit the last axis of an "
            f"input {x.shape}."
        )
    x, weight = product_operands(x, weight)
    return _with_bias(x @ weight.T, bias)


def conv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation in any number of dimensions: ``(N, *spatial, C)`` to ``(N, *windows, K)``.

    ``filters`` is ``(K, *size, C // groups)`` and ``bias`` is ``(K,)``. Along each axis there are
    ``(length + before + after - dilation * (size - 1) - 1) // stride + 1`` windows. ``padding``
    adds zeros: a number, a number or ``(before, after)`` for each axis, or ``"same"``.
    """
    window = _window(x, filters, stride, dilation, groups)
    pairs = padding_pairs(padding, window, spatial_lengths(x.shape))
    geometry = Geometry(x.shape, filters.shape, window.stride, pairs, window.dilation, groups)
    return _with_bias(lift(Convolution(geometry), *product_operands(x, filters)), bias)


def depthwise_conv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
) -> Tensor:
    """`conv` with a group for each channel: ``(N, *spatial, C)`` to ``(N, *windows, C * M)``.

    ``filters`` is ``(C * M, *size, 1)``, and may leave out the last axis as nnabla does. Output
    channel ``j`` reads input channel ``j // M``.
    """
    if filters.ndim == x.ndim - 1:
        filters = filters[..., None]
    if filters.shape[-1:] != (1,):
        raise ShapeError(f"Depthwise filters are (outputs, *size, 1), not {filters.shape}.")
    return conv(x, filters, bias, stride, padding, dilation, groups=x.shape[-1])


def deconv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Padding = 0,
    output_padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv`: ``(N, *spatial, C)`` to ``(N, *larger, K)``.

    ``filters`` is ``(C, *size, K // groups)`` and ``bias`` is ``(K,)``. Each axis grows to
    ``(length - 1) * stride + dilation * (size - 1) + 1 - before - after + output_padding``, where
    ``output_padding`` is less than ``stride``. With ``padding="same"`` it is ``length * stride``.
    """
    window = _window(x, filters, stride, dilation, groups)
    if x.shape[-1] != filters.shape[0]:
        raise ShapeError(
            f"This deconvolution takes {filters.shape[0]} channels, but its input {x.shape} has "
            f"{x.shape[-1]}. Channels come last."
        )
    lengths = spatial_lengths(x.shape)
    extras = per_axis("output_padding", output_padding, len(lengths), least=0)
    if any(extra >= step for extra, step in zip(extras, window.stride, strict=True)):
        raise ShapeError(f"output_padding {extras} must be less than the stride {window.stride}.")
    if padding == "same" and any(extras):
        raise ShapeError("padding='same' decides the size, so output_padding must be 0.")

    grown = tuple(length * step for length, step in zip(lengths, window.stride, strict=True))
    pairs = padding_pairs(padding, window, grown)
    if padding != "same":
        axes = zip(grown, window.size, window.stride, window.dilation, pairs, extras, strict=True)
        grown = tuple(
            length - step + gap * (size - 1) + 1 - sum(pair) + extra
            for length, size, step, gap, pair, extra in axes
        )
    if min(grown) < 1:
        raise ShapeError(f"Padding of {pairs} leaves nothing of the deconvolution of {x.shape}.")
    shape = (x.shape[0], *grown, filters.shape[-1] * groups)
    geometry = Geometry(shape, filters.shape, window.stride, pairs, window.dilation, groups)
    return _with_bias(lift(InputGradient(geometry), *product_operands(x, filters)), bias)


def _window(x: Tensor, filters: Tensor, stride: Lengths, dilation: Lengths, groups: int) -> Window:
    if groups < 1:
        raise ShapeError(f"groups must be at least 1, not {groups}.")
    if x.ndim != filters.ndim:
        raise ShapeError(
            f"Filters {filters.shape} need an input with {filters.ndim} axes, as "
            f"(samples, *spatial axes, channels), not {x.shape}."
        )
    axes = len(spatial_lengths(x.shape))
    size = filters.shape[1:-1]
    return Window(size, per_axis("stride", stride, axes), per_axis("dilation", dilation, axes))


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != y.shape[-1:]:
        raise ShapeError(f"A bias {bias.shape} does not fit the last axis of an output {y.shape}.")
    return y + bias.astype(y.dtype)
