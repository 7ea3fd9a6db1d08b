"""Layers hold, name and initialise their state as PyTorch's do, and compute the same."""

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import nn

LAYERS = [
    (lambda: nn.Linear(6, 4), torch.nn.Linear(6, 4), (5, 6)),
    (
        lambda: nn.Conv1d(4, 6, 3, 2, 1, groups=2),
        torch.nn.Conv1d(4, 6, 3, 2, 1, groups=2),
        (2, 9, 4),
    ),
    (lambda: nn.Conv2d(3, 4, 3, dilation=2), torch.nn.Conv2d(3, 4, 3, dilation=2), (2, 7, 7, 3)),
    (lambda: nn.Conv3d(2, 3, 2, bias=False), torch.nn.Conv3d(2, 3, 2, bias=False), (1, 3, 4, 5, 2)),
    (lambda: nn.Conv(3, 4, (1, 3)), torch.nn.Conv2d(3, 4, (1, 3)), (2, 4, 5, 3)),
    (lambda: nn.BatchNorm(3, 0.1, 0.3), torch.nn.BatchNorm2d(3, 0.1, 0.3), (4, 2, 2, 3)),
    (
        lambda: nn.BatchNorm(3, scale=False, bias=False),
        torch.nn.BatchNorm1d(3, affine=False),
        (4, 3),
    ),
    (lambda: nn.MaxPool(3, 2, 1), torch.nn.MaxPool2d(3, 2, 1), (2, 6, 6, 3)),
    (lambda: nn.AvgPool(2), torch.nn.AvgPool1d(2), (2, 7, 3)),
    (nn.ReLU, torch.nn.ReLU(), (3, 4)),
    (nn.GELU, torch.nn.GELU(), (3, 4)),
]


@pytest.mark.parametrize(("make", "theirs", "shape"), LAYERS, ids=[repr(row[1]) for row in LAYERS])
def test_a_layer_matches_pytorch_in_training_and_then_in_evaluation(make, theirs, shape):
    ours = make()
    state = {name: torch.tensor(value) for name, value in ours.state().items()}
    theirs.load_state_dict({k: v.movedim(-1, 1) if v.ndim > 1 else v for k, v in state.items()})
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for training in (True, False):
        with dn.using(training=training), torch.no_grad():
            expected = theirs.train(training)(torch.tensor(x).movedim(-1, 1)).movedim(1, -1)
            np.testing.assert_allclose(ours(dn.tensor(x)).numpy(), expected, atol=1e-5)


def test_weights_and_biases_start_evenly_within_one_over_root_fan_in():
    layer = nn.Conv2d(16, 4000, 3, groups=4)
    layer.reseed(0)
    for values in layer.state().values():
        assert values.dtype == np.float32
        np.testing.assert_allclose([-values.min(), values.max()], 1 / 6, rtol=0.01)
        assert values.std() == pytest.approx(1 / 6 / 3**0.5, rel=0.03)


def test_he_initialisation_is_normal_with_variance_two_over_fan_out():
    values = nn.initializers.he_normal(np.random.default_rng(0), (201, 3, 3, 99))
    standard = values / (2 / (201 * 9)) ** 0.5
    assert values.dtype == np.float32
    np.testing.assert_allclose([np.mean(standard**n) for n in (1, 2, 4)], [0, 1, 3], 0.02, 0.01)


def test_identity_first_filters_pass_the_input_through():
    layer = nn.Conv2d(3, 8, 3, padding=1, bias=False, initializer=nn.initializers.identity_first)
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)
    y = layer(dn.tensor(x)).numpy()
    np.testing.assert_array_equal(y[..., :3], x)
    assert y[..., 3:].all()


def test_dropout_and_flatten_make_rows_with_holes_in_training():
    with dn.using(training=True):
        rows = nn.Sequential(nn.Dropout(0.5), nn.Flatten())(dn.tensor(np.ones((2, 10, 10))))
    assert rows.shape == (2, 100)
    assert set(np.unique(rows.numpy())) == {0, 2}


@pytest.mark.parametrize("samples", [50, 5000], ids=["all patches", "a sample of them"])
def test_whitening_decorrelates_patches(samples):
    noise = np.random.default_rng(0).normal(size=(samples, 8, 8, 3))
    images = dn.tensor(noise.cumsum(axis=1).cumsum(axis=3))
    model = nn.Sequential(nn.Whiten(3))
    model.calibrate(images)
    assert list(model.parameters()) == ["0.bias"]
    outputs = (model(images) - model[0].bias).numpy().reshape(-1, 24)
    np.testing.assert_allclose(outputs[:, 12:], -outputs[:, :12], atol=1e-5)
    moments = outputs[:, :12].T @ outputs[:, :12] / len(outputs)
    np.testing.assert_allclose(moments, np.eye(12), atol=0.03)


def test_whitening_stays_finite_for_inputs_that_never_vary():
    layer = nn.Whiten(2, size=(3,))
    layer.calibrate(dn.tensor(np.ones((4, 9, 2))))
    assert np.abs(layer.weight.numpy()).max() <= 1.001 * layer.eps**-0.5


def test_sequential_has_no_calibration_unless_its_first_layer_has():
    assert not hasattr(nn.Sequential(nn.ReLU(), nn.Whiten(3)), "calibrate")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Conv(3, 4, 3), "a size for each spatial axis"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "each of 2 spatial axes"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "2 groups must divide 3 inputs"),
        (lambda: nn.Linear(0, 4), r"would be \(4, 0\)"),
        (lambda: nn.BatchNorm(3, momentum=2), "momentum 0 to 1"),
        (lambda: nn.BatchNorm(3, eps=np.nan), "eps is at least 0"),
        (lambda: nn.Whiten(3).calibrate(np.ones((4, 3, 8, 8))), "hold no patches"),
    ],
)
def test_an_impossible_layer_is_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
