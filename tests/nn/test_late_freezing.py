"""Freezing what an optimizer already holds gives a warning."""

import warnings

import pytest

from distnet import nn, optim


def test_freezing_warns_only_while_an_optimizer_holds_the_parameter():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    optimizer = optim.SGD(model.parameters("1"), lr=0.1)
    with pytest.warns(UserWarning, match="goes on training 1.bias"):
        model.freeze("1.bias")
    with warnings.catch_warnings(action="error"):
        model.freeze("0")
        del optimizer
        model.freeze()
    assert not model.parameters()
