"""A saved model comes back whole, or is refused by name."""

import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from distnet.errors import Refused
from distnet.formats.safetensors import load_model, save_model

ARRAYS = {
    "weight": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(2, np.float32),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_arrays_of_any_layout_and_the_description_come_back(path):
    save_model(path, ARRAYS, {"classes": ["cat", "dög"]})
    arrays, description = load_model(path)
    assert description == {"classes": ["cat", "dög"]}
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    save_model(path, ARRAYS, {"step": 1})
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save_model(path, ARRAYS, {"step": 2})
    assert load_model(path)[1] == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (None, "was not saved by distnet"),
        ({"distnet": "{"}, "is damaged"),
        ({"distnet": '{"format_version": 1, "description": []}'}, "is damaged"),
        ({"distnet": '{"format_version": 99}'}, "Upgrade distnet"),
    ],
)
def test_a_file_without_a_usable_description_is_refused(path, metadata, reason):
    save_file({"weight": np.zeros(1)}, path, metadata)
    with pytest.raises(Refused, match=reason):
        load_model(path)


def test_a_missing_or_truncated_file_is_refused(path):
    with pytest.raises(Refused, match="does not exist"):
        load_model(path)
    save_model(path, ARRAYS, {})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(Refused, match="not a readable safetensors file"):
        load_model(path)
