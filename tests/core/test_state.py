"""`jit` changes no result of a program that reads, writes and updates variables."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distnet as dn
from distnet import functions as F
from distnet import nn
from tests.variants import VARIANTS

BATCH = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


class Program:
    """Two models with an optimizer each, and some state of the user's."""

    def __init__(self):
        self.models = [
            nn.Sequential(nn.Linear(3, 3), nn.BatchNorm(3), nn.Dropout(0.25)) for _ in range(2)
        ]
        for seed, model in enumerate(self.models):
            model.reseed(seed)
        self.optimizers = [
            dn.optim.SGD(self.models[0].parameters(), dn.optim.cosine(20), average=0.5),
            dn.optim.Adam(self.models[1].parameters(), lr=0.01, eps=0.1),
        ]
        self.scaler = dn.LossScaler(initial=4, growth_interval=2)
        self.total = dn.Variable(np.ones(3, np.float32))

    def gradients(self, which, x):
        # What is computed before value_and_grad is a constant for it.
        target = self.models[which](x) * 0.5

        def loss():
            return F.tanh(self.models[1](self.models[0](x)) * self.total - target).mean()

        return dn.value_and_grad(loss, self.models[which].parameters(), self.scaler.scale)()[1]

    def update(self, which, x):
        self.optimizers[which].update(self.gradients(which, x))

    def scaled_update(self, which, x):
        self.scaler.step(self.optimizers[which], self.gradients(which, x))

    def overflow(self, which, x):
        gradients = {name: g / 0 for name, g in self.gradients(which, x).items()}
        self.scaler.step(self.optimizers[which], gradients)

    def accumulate(self, which, x):
        self.total.assign(0.5 * self.total + F.tanh(self.models[which](x)).mean(axis=0))

    def clip(self, which, x):
        weight = self.models[which][0].weight
        weight.assign(F.clip(weight, -0.3, 0.3))

    def evaluate_average(self, which, x):
        with self.optimizers[0].averaged():
            outputs = self.models[0](x)
        self.total.assign(F.tanh(outputs).mean(axis=0))

    def add_noise(self, which, x):
        self.total.assign(self.total + F.normal(3, per_sample=False))

    def state(self):
        owners = [*self.models, *self.optimizers, self.scaler]
        variables = [x for owner in owners for x in owner.variables().values()]
        return [x.numpy() for x in (*variables, self.total)]


ACTIONS = "update scaled_update overflow accumulate clip evaluate_average add_noise".split()  # noqa: SIM905


def outcome(actions, transform):
    program = Program()

    def step(x):
        for name, which in actions:
            getattr(program, name)(which, x)

    run = transform(step)
    with dn.using(step=program.optimizers[0].steps):
        for _ in range(2):
            run(dn.tensor(BATCH))
    return program.state()


def assert_same_with_jit(actions):
    for compiled, plain in zip(
        outcome(actions, dn.jit), outcome(actions, lambda f: f), strict=True
    ):
        np.testing.assert_allclose(compiled, plain, rtol=1e-3, atol=1e-4)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1)), min_size=2, max_size=5))
def test_a_program_with_state_gives_the_same_with_and_without_jit(actions):
    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        assert_same_with_jit(actions)


def test_turns_of_two_optimizers_give_the_same_on_a_device(device):
    turns = [("add_noise", 0), ("update", 0), ("scaled_update", 0), ("overflow", 1), ("clip", 0)]
    assert_same_with_jit(turns)


@pytest.mark.parametrize("transform", [dn.jit, lambda step: step], ids=["jit", "eager"])
def test_an_overflow_takes_back_its_own_turn_alone(transform):
    def state_after(actions):
        program = Program()
        with dn.using(step=dn.Variable(0)):
            transform(lambda x: [getattr(program, name)(n, x) for name, n in actions])(
                dn.tensor(BATCH)
            )
        return [model.state() for model in program.models]

    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        alone = state_after([("scaled_update", 0)])
        np.testing.assert_equal(state_after([("scaled_update", 0), ("overflow", 1)]), alone)
    assert not np.array_equal(alone[0]["0.weight"], Program().models[0][0].weight.numpy())


def test_a_parameter_that_the_loss_assigns_to_gets_the_gradient_of_its_new_value():
    weight = dn.Parameter([3.0])

    def loss():
        weight.assign(F.clip(weight, -1, 1))
        return (weight**2).sum()

    value, gradient = dn.value_and_grad(loss, weight)()
    assert (value.item(), gradient.item(), weight.item()) == (1, 2, 1)


def test_a_copy_of_a_model_has_variables_of_its_own():
    model = nn.Linear(2, 2)
    before, twin = model.state(), copy.deepcopy(model)
    twin.weight.assign(0)
    np.testing.assert_equal(model.state(), before)
    assert not twin.weight.numpy().any()


def test_averaged_weights_come_with_averaged_statistics():
    model = nn.Sequential(nn.BatchNorm(3, momentum=1))
    optimizer = dn.optim.SGD(model.parameters(), average=0.75)
    for shift in (0, 8):
        loss = lambda shift=shift: model(dn.tensor(BATCH + shift)).sum()  # noqa: E731
        optimizer.update(dn.value_and_grad(loss, model.parameters())()[1])
    with optimizer.averaged():
        np.testing.assert_allclose(model[0].running_mean.numpy(), BATCH.mean(0) + 2, atol=1e-5)
    np.testing.assert_allclose(model[0].running_mean.numpy(), BATCH.mean(0) + 8, atol=1e-5)


def test_integers_wrap_around_as_in_numpy(variant):
    values = np.array([2**31 - 1, -(2**31), 5], np.int32)

    def compare(x):
        return F.stack([x + 1 > x, x - 1 < x, x * 2 > x, -x > 0, abs(x) >= 0])

    np.testing.assert_array_equal(dn.jit(compare)(values), compare(dn.tensor(values)))


def test_argmax_finds_the_first_nan(device):
    values = np.array([[1, np.nan, 3, np.nan], [1, 2, 3, 0]], np.float32)
    for function in (F.argmax, F.argmin):
        expected = getattr(np, function.__name__)(values, axis=-1)
        np.testing.assert_array_equal(dn.jit(function)(values), expected)


def test_a_sum_of_bytes_that_could_pass_32_bits_is_taken_in_64():
    assert F.full(2**24, 255, "uint8").sum().item() == 255 * 2**24
