"""Operands large enough for libraries, vectors and sums over many blocks, beside PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional as T

import distnet as dn
from distnet import functions as F
from distnet.compiler import matmul_fusion
from tests.backends.against_pytorch import relative_errors
from tests.functions.cases.case import channels_first

# The relative L2 error allowed. TF32 would give 3e-4.
TOLERANCES = {"fp32": 2e-5, "fp16": 2e-3, "bf16": 2e-2}


def convolution(inputs, filters, **options):
    reference = channels_first(lambda x, w: T.conv2d(x, w, **options))
    return lambda x, w: F.conv(x, w, **options), reference, [inputs, filters]


def normalised(shape):
    def ours(x, skip, scale):
        return F.gelu(F.batch_norm(x, scale=scale)) + F.relu(skip)

    def theirs(x, skip, scale):
        return T.gelu(T.batch_norm(x, None, None, scale, training=True)) + T.relu(skip)

    return ours, channels_first(theirs), [shape, shape, shape[-1:]]


def normalised_pixels(shape, channels, groups=1):
    """Two convolutions of single pixels, which a GPU computes inside batch norm's kernels."""
    samples = shape[0]

    def ours(x, first, second):
        with dn.using(placement=dn.Placement(samples, samples // groups, 0, samples)):
            return F.gelu(F.batch_norm(F.conv(F.gelu(F.batch_norm(F.conv(x, first))), second)) + x)

    def theirs(x, first, second):
        def unit(x, filters):
            parts = T.conv2d(x, filters).chunk(groups)
            return torch.cat([T.batch_norm(part, None, None, training=True) for part in parts])

        return T.gelu(unit(T.gelu(unit(x, first)), second) + x)

    filters = [(channels, 1, 1, shape[-1]), (shape[-1], 1, 1, channels)]
    return ours, channels_first(theirs), [shape, *filters]


def pooled(shape, *window):
    return (
        lambda x: F.max_pool(x, *window),
        channels_first(lambda x: T.max_pool2d(x, *window)),
        [shape],
    )


CASES = {
    "linear": (F.linear, T.linear, [(130, 200), (72, 200)]),
    "batched product": (lambda a, b: a @ b, torch.matmul, [(3, 50, 64), (3, 64, 90)]),
    "wide convolution": convolution((8, 8, 8, 128), (64, 3, 3, 128), padding=1),
    "narrow convolution": convolution((16, 32, 32, 16), (16, 3, 3, 16), padding=1),
    "halving convolution": convolution((16, 32, 32, 16), (32, 3, 3, 16), padding=1, stride=2),
    "stem": convolution((4, 64, 64, 3), (64, 7, 7, 3), padding=3, stride=2),
    "patches": convolution((4, 56, 56, 3), (96, 14, 14, 3), stride=14),
    "narrow groups": convolution((32, 14, 14, 120), (120, 3, 3, 24), padding=1, groups=5),
    "large depthwise": convolution((9, 14, 15, 96), (96, 7, 7, 1), padding=3, groups=96),
    "strided depthwise": convolution((4, 15, 14, 8), (8, 5, 5, 1), padding=2, stride=2, groups=8),
    "batch norm of 16": normalised((32, 32, 32, 16)),
    "batch norm of 24": normalised((7, 31, 31, 24)),
    "batch norm of 520": normalised((9, 7, 7, 520)),
    "single pixels": normalised_pixels((8, 28, 28, 64), 256),
    "single pixels, ragged": normalised_pixels((7, 23, 25, 72), 136),
    "single pixels, ragged and widening": normalised_pixels((7, 23, 25, 40), 168),
    "single pixels in groups": normalised_pixels((12, 15, 15, 256), 128, groups=3),
    "skipping single pixels": convolution((8, 29, 30, 256), (128, 1, 1, 256), stride=2),
    "shallow product": (F.linear, T.linear, [(4099, 200), (136, 200), (136,)]),
    "overlapping pool": pooled((4, 30, 30, 64), 3, 2, 1),
    "pool with a rest": pooled((4, 31, 31, 64), 2),
    "sum of all": (lambda x: (x * x).mean(), lambda x: (x * x).mean(), [(100, 203)]),
    "long softmax": (F.softmax, lambda x: x.softmax(-1), [(37, 1000)]),
}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES.values(), ids=CASES)
def test_value_and_gradients_match_pytorch(ours, theirs, shapes, precision, device, monkeypatch):
    monkeypatch.setattr(matmul_fusion, "SMALLEST_REPEATED", 0)
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in shapes]
    for error in relative_errors(ours, theirs, arrays, random.normal, precision):
        assert error < TOLERANCES[precision]
