"""A step's batch follows from the seed and the step alone."""

import numpy as np
import pytest

from distnet.data import Sampler
from distnet.data.sampler import evening_weights


def test_an_epoch_takes_distinct_samples_and_drops_the_incomplete_batch():
    sampler = Sampler(23, 5)
    assert sampler.steps_per_epoch == 4
    for epoch in range(2):
        order = sampler.order(epoch)
        assert order.dtype == np.int32
        assert sorted(order) == list(range(23))
        batches = [sampler.indices(4 * epoch + step) for step in range(4)]
        np.testing.assert_array_equal(batches, order[:20].reshape(4, 5))


def test_each_seed_and_epoch_has_an_order_of_its_own():
    orders = {tuple(Sampler(50, 5, seed).order(epoch)) for seed in (-1, 0, 1) for epoch in range(3)}
    assert len(orders) == 9


def test_a_batch_does_not_depend_on_what_was_asked_before():
    used = Sampler(23, 5, seed=3)
    for step in (0, 17, 6):
        used.indices(step)[:] = 0
    np.testing.assert_array_equal(used.indices(6), Sampler(23, 5, seed=3).indices(6))


@pytest.mark.parametrize("batch_size", [0, 24])
def test_a_batch_that_cannot_be_filled_is_refused(batch_size):
    with pytest.raises(ValueError, match="from 1 to 23"):
        Sampler(23, batch_size)


@pytest.mark.parametrize("weights", [[1, 1], [1, 1, 1, 1], [0, 0, 0], [2, 2, -1], [1, 1, np.nan]])
def test_weights_that_cannot_be_drawn_by_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        Sampler(3, 1, weights=np.array(weights))


def test_rare_classes_are_drawn_as_often_as_common_ones():
    labels = np.repeat([0, 1, 2], [270, 27, 3])
    sampler = Sampler(300, 10, weights=evening_weights(labels))
    orders = [sampler.order(epoch) for epoch in range(40)]
    np.testing.assert_allclose(np.bincount(labels[np.ravel(orders)]) / 40, 100, atol=4)
    assert set(np.ravel(orders)) == set(range(300))
    assert all(set(order) >= set(range(270, 300)) for order in orders)


def test_of_several_labels_the_rarest_counts():
    labels = np.uint8([[1, 0], [1, 0], [1, 0], [1, 1], [0, 0], [0, 0]])
    assert evening_weights(labels).tolist() == [1 / 4, 1 / 4, 1 / 4, 1, 1 / 2, 1 / 2]
