"""Data sets that are Python objects."""

import numpy as np
import pytest
from PIL import Image

from distnet.data.files import from_objects
from distnet.data.samples import BadSample
from distnet.errors import Refused

X = np.random.default_rng(0).integers(256, size=(20, 6, 7, 3), dtype=np.uint8)
Y = np.arange(20) % 2
PAIRS = list(zip(X, Y, strict=True))


def test_arrays_images_and_tensors_give_the_same_samples(contents):
    torch = pytest.importorskip("torch")
    tensors = torch.tensor(X).permute(0, 3, 1, 2).float(), torch.tensor(Y)
    expected = [array.tolist() for array in (X[:16], Y[:16], X[16:], Y[16:])]
    images = [(Image.fromarray(x), "ab"[y]) for x, y in PAIRS]
    for pairs in (PAIRS, images, torch.utils.data.TensorDataset(*tensors)):
        train, val = (torch.utils.data.Subset(pairs, rows) for rows in (range(16), range(16, 20)))
        assert contents(from_objects(train, val)) == expected
        assert from_objects(pairs, 0.2).val.labels.sum() == 2


class Folder:
    """Like torchvision's data sets."""

    classes = ("cat", "dog")

    def __init__(self, targets):
        self.targets, self.read = targets, set()

    def __len__(self):
        return 5000

    def __getitem__(self, row):
        self.read.add(row)
        return X[0], row % 2


def test_targets_spare_reading_every_sample_unless_they_are_not_the_labels():
    pairs = Folder([row % 2 for row in range(5000)])
    assert from_objects(pairs).class_names == ("cat", "dog")
    assert len(pairs.read) < 2500
    assert from_objects(Folder([0] * 5000)).val.labels.sum() == 250


def test_targets_that_are_no_array_are_passed_over():
    assert from_objects(Folder([[0], [0, 1]] * 2500)).val.labels.sum() == 250


def test_masks_may_differ_in_size():
    pairs = [(x[: 4 + row % 3], x[: 4 + row % 3, :, 0] % 2) for row, x in enumerate(X)]
    data = from_objects(pairs[2:], pairs[:2])
    assert (data.description.target, data.shape) == ("mask", (0, 7, 3))
    box = slice(1, 5), slice(2, 4)
    np.testing.assert_array_equal(data.val.labels.read(1, box), pairs[1][1][box])


@pytest.mark.parametrize(
    ("bad", "message"),
    [((X[0, 1:], 0), r"val\[1\] is uint8 of shape \(5, 7, 3\)"), ((X[0] / 2, 0), "is float64")],
)
def test_a_sample_unlike_the_others_is_named(bad, message):
    with pytest.raises(BadSample, match=message):
        from_objects(PAIRS[1:], [PAIRS[0], bad]).val.inputs.read(1)


@pytest.mark.parametrize(
    ("pairs", "message"), [(list(X), "should be a pair"), ([], "above 0"), (iter(PAIRS), "__len__")]
)
def test_other_objects_are_refused(pairs, message):
    with pytest.raises(Refused, match=message):
        from_objects(pairs)


class Named(list):
    random = np.random.default_rng(0)

    def __init__(self, classes, labels):
        super().__init__(
            (self.random.permutation(X[0].ravel()).reshape(6, 7, 3), y) for y in labels
        )
        self.classes = classes


@pytest.mark.parametrize("first", [0, 1])
def test_a_validation_objects_classes_are_matched_by_name(first):
    train = Named(["ant", "bee", "cow"], np.arange(3) + first)
    data = from_objects(train, Named(["cow", "bee"], np.array([0, 1, 1]) + first))
    assert data.val.labels.tolist() == [2, 1, 1]
    assert from_objects(train, Named(train.classes, [1 + first])).val.labels.tolist() == [1]
    later = from_objects(Named(["bee"], [first]), 1.0, known=data.description)
    assert later.val.labels.tolist() == [1]
    with pytest.raises(Refused, match=r"val\[1\] has the label 'fox', which training does not"):
        from_objects(train, Named(["bee", "fox"], np.arange(2) + first))


def test_folders_that_are_named_by_numbers_keep_their_names():
    train, val = (Named(["0", "2", "1"], range(3)) for _ in range(2))
    train.class_to_idx = val.class_to_idx = {
        name: number for number, name in enumerate(train.classes)
    }
    data = from_objects(train, val)
    assert [data.class_names[label] for label in data.val.labels] == ["0", "2", "1"]
