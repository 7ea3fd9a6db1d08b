"""Runs and models of the first release read tables as it did. The values here are its own."""

import numpy as np
import pytest

from distnet.data.description import Description
from distnet.data.files import from_files, read_inputs

RELEASE = {
    "shape": [8],
    "class_names": ["2.1", "7"],
    "mean": [8.75, 0.25, 0.166667, 0.166667, 0.25, 0.166667, 0.583333, 0.416667],
    "std": [4.455801, 0.433013, 0.372678, 0.372678, 0.433013, 0.372678, 0.493007, 0.493007],
    "recipe": {
        "shape": [8],
        "features": [
            {"name": "n", "fill": 9.5, "flag": False},
            {"name": "patient_id", "categories": ["p0", "p1", "p2", "p3", "p4"], "lists_all": True},
            {"name": "tree", "categories": ["äóá", "åëü"], "lists_all": True},
        ],
        "decimal": "point",
        "header": ["n", "patient_id", "tree", "label"],
        "label_columns": ["label"],
    },
}
HELD_OUT = [[3, 0, 0, 1, 0, 0, 0, 1], [5, 0, 0, 0, 0, 1, 0, 1], [7, 0, 1, 0, 0, 0, 0, 1]]


@pytest.fixture(autouse=True)
def table(here):
    """A row counter, a repeating id, Cyrillic and class codes, all of which read otherwise now."""
    trees, codes = ["ель", "дуб"], ["2.1", "2.10", "07"]
    rows = [f"{n + 1},P{n % 5},{trees[n % 2]},{codes[n % 3]}" for n in range(15)]
    (here / "t.csv").write_bytes("\n".join(["n,patient_id,tree,label", *rows]).encode("cp1251"))


def test_a_run_learns_the_same_preprocessing_again(stacked):
    data = from_files(None, 1, path="t.csv", target="class", val=0.2)
    assert data.description.recipe["features"] == RELEASE["recipe"]["features"]
    np.testing.assert_allclose([data.mean, data.std], [RELEASE["mean"], RELEASE["std"]], atol=1e-6)
    assert (stacked(data.val.inputs).tolist(), data.class_names) == (HELD_OUT, ("2.1", "7"))


def test_a_model_gets_the_same_inputs_and_labels(stacked):
    known = Description.from_json(RELEASE)
    assert stacked(read_inputs(["t.csv"], known))[[2, 4, 6]].tolist() == HELD_OUT
    assert from_files(known, path="t.csv", val=1.0).val.labels.tolist() == [0, 0, 1] * 5


def test_a_model_keeps_its_decimal_mark_for_any_separator(here):
    (here / "new.csv").write_text("n;patient_id;tree\n1,125;P0;oak\n")
    assert read_inputs(["new.csv"], Description.from_json(RELEASE)).read(0)[0] == 1125
