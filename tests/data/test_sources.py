"""The data sets that need no download, and the statistics of any."""

import numpy as np
import pytest

from distnet.data import SOURCES
from distnet.data.dataset import channel_statistics


def test_the_digits_are_split_evenly_by_class():
    data = SOURCES["digits"]()
    assert (data.shape, data.classes) == ((8, 8, 1), 10)
    assert len(data.train) + len(data.val) == 1797
    assert (data.train.inputs.max(), data.train.labels.dtype) == (16, np.int32)
    held_out, kept = np.bincount(data.val.labels), np.bincount(data.train.labels)
    np.testing.assert_allclose(held_out / (held_out + kept), 0.2, atol=0.005)


@pytest.mark.parametrize("shape", [(7,), (32, 32, 3), (4, 5, 6, 2)])
def test_synthetic_data_has_the_shape_asked_for_and_repeats(shape):
    data, again = (SOURCES["synthetic"](shape=shape, classes=3, samples=50) for _ in range(2))
    assert data.train.inputs.shape == (50, *shape)
    assert set(data.train.labels) == {0, 1, 2}
    assert len(np.unique(data.train.inputs, axis=0)) == 50
    np.testing.assert_array_equal(data.train.inputs, again.train.inputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_channel_statistics_match_numpy_and_a_constant_channel_divides_by_one(dtype):
    inputs = np.random.default_rng(0).integers(256, size=(300, 4, 5, 3)).astype(dtype)
    inputs[..., 2] = 255
    mean, std = channel_statistics(inputs)
    np.testing.assert_allclose(mean, inputs.mean(axis=(0, 1, 2), dtype=float), rtol=1e-6)
    np.testing.assert_allclose(std[:2], inputs.std(axis=(0, 1, 2), dtype=float)[:2], rtol=1e-6)
    assert std[2] == 1


@pytest.mark.parametrize("level", [0.1, 0.3, 0.7, 123.456, 1e7])
def test_rounding_does_not_pass_for_a_deviation_of_floats(level):
    inputs = np.full((5000, 3, 2), level, np.float32)
    inputs[::2, :, 1] += 1
    mean, std = channel_statistics(inputs)
    np.testing.assert_allclose(mean, inputs.mean(axis=(0, 1), dtype=float), rtol=1e-6)
    np.testing.assert_allclose(std, [1, 0.5], rtol=1e-5)
