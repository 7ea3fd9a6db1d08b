"""The metrics are scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from distnet.comm import Communicator
from distnet.data.description import Description
from distnet.tasks import task_type

RANDOM = np.random.default_rng(0)
# Rounding makes ties, which AUROC has to count as half.
OUTPUTS = RANDOM.normal(size=(300, 4)).round().astype(np.float32)
NOISY = OUTPUTS + RANDOM.normal(size=OUTPUTS.shape)


def totals_of(target, outputs, labels, **scaling):
    description = Description((1,), tuple("abcd"), np.zeros(1), np.ones(1), target, **scaling)
    tally = task_type(description)(description).metrics()
    for part in np.array_split(np.arange(len(labels)), 3):
        tally.add(outputs[part], labels[part])
    return tally.totals(Communicator(None))


def assert_per_class(totals, true, chosen, f1="f1"):
    expected = metrics.precision_recall_fscore_support(true, chosen)
    for name, values in zip(["precision", "recall", f1, "support"], expected, strict=True):
        np.testing.assert_allclose(totals.per_class[name], values)


def test_classes():
    true, chosen, scores = NOISY.argmax(axis=1), OUTPUTS.argmax(axis=1), softmax(OUTPUTS, axis=1)
    totals = totals_of("class", OUTPUTS, true)
    assert totals.overall == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, chosen),
            "f1": metrics.f1_score(true, chosen, average="macro"),
            "auroc": metrics.roc_auc_score(true, scores, multi_class="ovr"),
        }
    )
    assert_per_class(totals, true, chosen)
    np.testing.assert_array_equal(totals.confusion, metrics.confusion_matrix(true, chosen))


def test_a_class_that_is_absent_has_no_scores_and_spoils_no_mean():
    outputs = OUTPUTS - np.float32([0, 0, 0, 50])
    true = NOISY[:, :3].argmax(axis=1)
    totals = totals_of("class", outputs, true)
    assert np.isnan([totals.per_class[name][3] for name in ("recall", "f1", "auroc")]).all()
    expected = metrics.f1_score(true, outputs.argmax(axis=1), average="macro")
    assert totals.overall["f1"] == pytest.approx(expected)


def test_several_labels():
    true, chosen = (NOISY > 0.5).astype(np.uint8), OUTPUTS > 0
    totals = totals_of("multilabel", OUTPUTS, true)
    assert totals.overall == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, chosen),
            "f1": metrics.f1_score(true, chosen, average="macro"),
            "auroc": metrics.roc_auc_score(true, expit(OUTPUTS)),
        }
    )
    assert_per_class(totals, true, chosen)


def test_numbers_are_scored_in_their_own_units():
    mean, std = (1e6, 0, -5, 2), (10, 1, 0.1, 3)
    true, predicted = (NOISY * std + mean).astype(np.float32), OUTPUTS * np.array(std) + mean
    totals = totals_of("number", OUTPUTS, true, target_mean=mean, target_std=std)
    true = true.astype(float)
    assert totals.overall == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(true, predicted),
            "rmse": metrics.root_mean_squared_error(true, predicted),
            "r2": metrics.r2_score(true, predicted),
        }
    )


def test_masks_leave_out_ignored_places_and_the_mean_dice_leaves_out_the_background():
    true, chosen = NOISY.argmax(axis=1), OUTPUTS.argmax(axis=1)
    true[::7] = -1
    totals = totals_of("mask", OUTPUTS.reshape(6, 5, 10, 4), true.reshape(6, 5, 10))
    true, chosen = true[true >= 0], chosen[true >= 0]
    assert_per_class(totals, true, chosen, f1="dice")
    expected = metrics.f1_score(true, chosen, labels=[1, 2, 3], average="macro")
    assert totals.overall["dice"] == pytest.approx(expected)
