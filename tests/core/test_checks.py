"""A label or an index outside its range is an error that names it, with and without `jit`."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.core import deferred
from tests.variants import VARIANTS

TABLE = dn.tensor(np.ones((3, 3), np.float32))
USES = {
    "cross_entropy": lambda i: F.cross_entropy(TABLE, i),
    "weighted": lambda i: F.cross_entropy(TABLE, i, class_weights=[1, 2, 3], ignore_label=-1),
    "dice": lambda i: F.dice_loss(TABLE, i),
    "one_hot": lambda i: F.one_hot(i, 3),
    "embedding": lambda i: F.embedding(i, TABLE),
    "indexing": lambda i: TABLE[F.arange(3), i],
    "take": lambda i: F.take(TABLE, i, 1),
    "take_along_axis": lambda i: F.take_along_axis(TABLE, i[:, None], 1),
}


@pytest.mark.parametrize("transform", [dn.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("name", USES)
def test_a_value_out_of_range_is_named(name, transform):
    function = transform(USES[name])
    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        for value in (3, -100, 2**40):
            with pytest.raises(IndexError, match=f" {value} "):
                function(dn.tensor(np.array([0, value, 2], np.int64)))
        assert np.isfinite(function(dn.tensor(np.array([0, 1, 2], np.int64))).numpy()).all()


def test_an_ignored_label_is_no_error_and_a_negative_token_is():
    labels = dn.tensor([0, -100, 2])
    assert F.cross_entropy(TABLE, labels, ignore_label=-100).numpy()[1] == 0
    with pytest.raises(IndexError, match="Token -1 "):
        F.embedding(dn.tensor([-1]), TABLE)


def test_a_failed_call_changes_no_variable_and_the_next_one_works(variant):
    total = dn.Variable(0.0)
    add = dn.jit(lambda tokens: total.assign(total + F.embedding(tokens, TABLE).sum()))
    add(np.array([0, 1]))
    with pytest.raises(IndexError, match="Token 7 "):
        add(np.array([0, 7]))
        total.item()
    assert total.item() == 6
    add(np.array([2, 2]))
    assert total.item() == 12


def test_an_error_comes_within_a_few_calls_though_nothing_is_read(device):
    look_up = dn.jit(lambda tokens: F.embedding(tokens, TABLE))
    with pytest.raises(IndexError, match="Token 7 "):
        for token in [7] + [0] * deferred.MAX_PENDING:
            look_up(np.array([token]))
