"""An .npy or .npz file becomes a batch like training's, however it was saved, or is refused."""

import numpy as np
import pytest

import distnet as dn
from distnet.inference.array_inputs import ArrayInputs

X, IDS = np.arange(6.0).reshape(2, 3), np.array([[1, 2], [3, 0]])
FLOATS, TOKENS = {"axes": 1, "dtype": "float32"}, {"axes": 1, "dtype": "int64"}


def recipe_of(sample, forms, ragged=()):
    return {"sample": sample, "fields": list(forms), "ragged": list(ragged), "forms": forms}


DICT = recipe_of("dict", {"image": FLOATS, "ids": TOKENS}, ["ids"])
LONE = recipe_of("array", {"the array": FLOATS})
RAGGED = recipe_of("array", {"the array": TOKENS}, ["the array"])


@pytest.fixture
def read(tmp_path):
    def read(recipe, *arrays, **named):
        np.savez(tmp_path / "new.npz", *arrays, **named)
        return ArrayInputs([str(tmp_path / "new.npz")], recipe, needs_first=True)

    return read


def test_arrays_get_the_order_and_the_types_of_training_and_texts_become_ids(read):
    inputs = read(
        DICT, name=["a", "b"], ids_mask=IDS.clip(0, 1), ids=IDS * 1.0, image=X.astype(int)
    )
    batch = inputs.batch(slice(1, 2))
    assert [(name, x.dtype.name, x.tolist()) for name, x in batch.items()] == [
        ("image", "float32", [[3, 4, 5]]),
        ("ids", "int64", [[3, 0]]),
        ("ids_mask", "bool", [[True, False]]),
    ]
    assert inputs.ids == {"name": ["a", "b"]}


def test_an_array_without_a_name_is_the_first_of_a_sample(read, tmp_path):
    with (tmp_path / "NEW.NPY").open("wb") as file:
        np.save(file, np.asfortranarray(X, ">f8"))
    for inputs in read(DICT, X), ArrayInputs([file.name], DICT, needs_first=True):
        assert inputs.batch(slice(2))["image"].tolist() == X.tolist()


@pytest.mark.parametrize(
    ("recipe", "arrays", "message"),
    [
        (DICT, {"picture": X}, "needs an array image, and has picture"),
        (DICT, {"image": X[0]}, r"shape \(3,\), but should have 2 axes"),
        (DICT, {"image": X, "ids": IDS}, "needs ids_mask"),
        (DICT, {"image": X, "ids": IDS / 2, "ids_mask": IDS > 0}, "ids holds 0.5"),
        (DICT, {"image": X, "name": ["a"]}, "as many rows"),
        (DICT, {}, "should hold numbers"),
        (LONE, {"labels": IDS, "inputs": X}, "has labels, inputs, but a batch has"),
        (RAGGED, {"ids": IDS}, "but a batch has"),
    ],
)
def test_what_would_be_misread_is_refused(read, recipe, arrays, message):
    with pytest.raises(dn.Refused, match=message):
        read(recipe, **arrays).batch(slice(2))
