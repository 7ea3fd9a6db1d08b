"""Random numbers are new in each call, repeat on a resume, and follow samples across ranks."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from tests.variants import VARIANTS

BATCH = 12


@pytest.fixture(autouse=True)
def without_a_compiler():
    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        yield


@pytest.mark.parametrize("step", [None, dn.Variable(3)], ids=["no step", "variable"])
def test_every_call_draws_new_numbers(step):
    with dn.using(step=step):
        samplers = [dn.jit(lambda: F.normal(1)), dn.jit(lambda: F.normal(1)), lambda: F.normal(1)]
        assert len({sample().item() for sample in samplers * 3}) == 9


def test_a_pinned_step_gives_the_same_numbers_with_and_without_jit():
    def sample():
        return F.stack([F.normal(4), F.normal(4)])

    with dn.using(step=dn.tensor(3)):
        compiled, plain = dn.jit(sample)().numpy(), sample().numpy()
    np.testing.assert_allclose(compiled, plain, rtol=1e-5)
    assert len(np.unique(plain)) == 8


def loop(folder, steps, samples=True):
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(4, 2))
    model.reseed(0)
    optimizer = dn.optim.SGD(model.parameters())
    sample, drawn = dn.jit(lambda: F.normal(1)), {}

    @dn.jit
    def step():
        inputs = F.normal((8, 4))
        optimizer.update(dn.value_and_grad(lambda: model(inputs).sum(), model.parameters())()[1])

    with dn.using(step=optimizer.steps), dn.Checkpoints(folder, model, optimizer) as checkpoints:
        for number in range(checkpoints.resume() + 1, steps + 1):
            before = [sample().item(), F.normal(1).item()] if samples else []
            step()
            drawn[number] = [*before, sample().item()] if samples else []
            checkpoints.save(number)
    return model.state(), drawn


def test_samples_repeat_on_a_resume_and_leave_training_alone(tmp_path):
    weights, drawn = loop(tmp_path / "whole", 4)
    assert len({value for values in drawn.values() for value in values}) == 12
    loop(tmp_path / "resumed", 2)
    np.testing.assert_equal(loop(tmp_path / "resumed", 4), (weights, {3: drawn[3], 4: drawn[4]}))
    np.testing.assert_equal(loop(tmp_path / "quiet", 4, samples=False)[0], weights)


WEIGHT = dn.Parameter(np.ones((BATCH, 6), np.float32))
TOKEN = dn.Parameter(np.ones((1, 6), np.float32))
TABLE = dn.tensor(np.zeros((4, 1, 6), np.float32))


def time_major(x):
    return x.transpose(1, 0, 2)


# Each takes (samples, 4, 6), and gives samples first. Lengths that match a share are on purpose.
LAYOUTS = {
    "time major": lambda x: time_major(F.dropout(TABLE + time_major(x))),
    "after a product": lambda x: time_major(F.dropout(F.linear(time_major(x), WEIGHT))),
    "tokens as rows": lambda x: F.dropout(x.reshape(-1, 6)).reshape(x.shape),
    "time-major rows": lambda x: time_major(
        F.dropout(time_major(x).reshape(-1, 6)).reshape(4, -1, 6)
    ),
    "samples as columns": lambda x: F.dropout(WEIGHT @ x[:, 0].T).T,
    "two views": lambda x: (
        F.dropout(F.concatenate([x, x], 0)).reshape(2, -1, 24).transpose(1, 0, 2)
    ),
    "one time step": lambda x: F.dropout(F.layer_norm(time_major(x))[1] + 1),
    "weights": lambda x: F.linear(x, F.dropout(WEIGHT * 2)),
    "a repeated token": lambda x: F.dropout(TOKEN.broadcast_to((len(x), 6))),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_dropout_is_the_same_on_any_number_of_ranks(name):
    def on(ranks):
        count, parts = BATCH // ranks, []
        for rank in range(ranks):
            placement = dn.Placement(BATCH, 1, first=rank * count, count=count)
            with dn.using(training=True, step=dn.tensor(0), placement=placement):
                parts.append(dn.jit(LAYOUTS[name])(np.ones((count, 4, 6), np.float32)).numpy())
        return np.concatenate(parts)

    whole = on(1)
    assert len(np.unique(whole)) > 1
    assert (whole[0] == whole[1:]).all() == (name == "weights")
    for ranks in (2, 3, 12):
        np.testing.assert_array_equal(on(ranks), whole)
