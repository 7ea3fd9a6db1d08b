"""The hold-out leaves every class of masks a training sample."""

import numpy as np
import pytest

from distnet.data.files import from_files, identity, masks
from distnet.data.history import History
from distnet.errors import Refused

IMAGES = np.random.default_rng(0).integers(256, size=(10, 6, 6, 1), dtype=np.uint8)


def save(labels, **more):
    np.savez("d.npz", x=IMAGES[: len(labels)], y=labels, **more)


def with_one_rare(row):
    labels = IMAGES[..., 0] % 2
    labels[row, 0] = 2
    return labels


def places(split):
    return {split.inputs.place(row) for row in range(len(split))}


@pytest.mark.parametrize("max_identified", [0, 10])
@pytest.mark.parametrize("keys", [{}, {"classes": {0: "0", 1: "1", 2: "2"}}, {"groups": "case"}])
def test_the_only_mask_of_a_class_is_trained_on(keys, max_identified, here, monkeypatch, stacked):
    monkeypatch.setattr(identity, "MAX_SAMPLES", max_identified)
    for rare in range(10):
        save(with_one_rare(rare), case=np.arange(10) // 2)
        data = from_files(path="d.npz", val=0.2, **keys)
        assert (data.class_names, len(data.val)) == (("0", "1", "2"), 2)
        assert stacked(data.train.labels).max() == 2
        history = History(record=data.record)
        for known in (None, data.description):
            again = from_files(known, 2, history, path="d.npz", val=0.2, **keys)
            assert places(again.val) == places(data.val)


def test_a_class_that_the_survey_of_training_would_miss_is_kept(here, monkeypatch):
    save(with_one_rare(0) % 2)
    [place] = places(from_files(path="d.npz").val)
    save(with_one_rare(int(place[-2])))
    monkeypatch.setattr(masks, "survey", lambda samples, values: np.array([0]))
    assert from_files(path="d.npz").class_names == ("0", "1", "2")


def test_masks_that_each_have_a_class_of_their_own_are_refused(here):
    save(np.arange(4, dtype=np.uint8)[:, None, None] + np.zeros((6, 6), np.uint8))
    with pytest.raises(Refused, match="have values that no other has"):
        from_files(path="d.npz")
