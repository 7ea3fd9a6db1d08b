"""Indexing selects what NumPy selects, and refuses what it refuses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distnet as dn

ARRAY = np.arange(3 * 4 * 3 * 2, dtype=np.int32).reshape(3, 4, 3, 2)

positions = st.integers(-3, 2)
items = st.one_of(
    positions,
    st.slices(3),
    st.sampled_from([None, ..., True, np.array([True, False, True]), ARRAY[:, :, 0, 0] % 4 == 0]),
    st.lists(positions, min_size=1, max_size=2),
    st.lists(positions, min_size=2, max_size=2).map(lambda rows: np.array(rows)[:, None]),
)


@settings(max_examples=300)
@given(st.lists(items, max_size=4).map(tuple))
def test_any_key_means_what_it_means_in_numpy(key):
    try:
        expected = ARRAY[key]
    except IndexError:
        with pytest.raises((IndexError, dn.ShapeError)):
            dn.tensor(ARRAY)[key]
        return
    np.testing.assert_array_equal(dn.tensor(ARRAY)[key].numpy(), expected, strict=True)


def test_an_index_in_a_tensor_that_is_outside_its_axis_is_named():
    x = dn.tensor([[1, 2], [3, 4]])
    with pytest.raises(IndexError, match="Index -9 is outside an axis of length 2"):
        x[dn.tensor([0, 1, -9]), dn.tensor([1, 0, 1])]


def test_assigning_to_an_index_says_what_to_use():
    with pytest.raises(TypeError, match=r"F\.where"):
        dn.tensor([1, 2])[0] = 3
