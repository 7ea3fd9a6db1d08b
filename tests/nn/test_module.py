"""Modules find, name, save and load their state."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.graph.node import ancestors


class Net(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Linear(3, 4, bias=False), F.relu, nn.BatchNorm(4))
        self.blocks = [nn.Linear(4, 4, bias=False), (nn.Linear(4, 4, bias=False),)]
        self.heads = {"main": nn.Linear(4, 2), "tied": self.blocks[0]}
        self.gain = dn.Parameter([1.0])
        self.itself = self

    def __call__(self, x):
        x = self.heads["tied"](self.stem(x))
        return self.heads["main"](nn.GELU()(x)) * self.gain


X = dn.tensor(np.random.default_rng(0).normal(size=(5, 3)))


def test_parameters_are_named_in_order_and_shared_ones_count_once():
    assert list(Net().parameters()) == [
        "stem.0.weight",
        "stem.2.weight",
        "stem.2.bias",
        "blocks.0.weight",
        "blocks.1.0.weight",
        "heads.main.weight",
        "heads.main.bias",
        "gain",
    ]


def test_variables_include_the_state_that_is_not_trained():
    net = Net()
    untrained = net.variables().keys() - net.parameters().keys()
    assert untrained == {"stem.2.running_mean", "stem.2.running_var"}


def test_modules_are_named_from_the_root():
    names = ["", "stem", "stem.0", "stem.2", "blocks.0", "blocks.1.0", "heads.main"]
    assert list(Net().modules()) == names


def test_loaded_state_gives_the_same_outputs():
    source, target = Net(), Net()
    assert not np.allclose(source(X), target(X))
    target.load_state(source.state())
    np.testing.assert_array_equal(source(X).numpy(), target(X).numpy())


def test_state_that_does_not_fit_is_listed_in_full_and_changes_nothing():
    net = Net()
    state = net.state() | {"gain": np.zeros(1), "extra": np.zeros(1), "stem.2.bias": np.zeros(9)}
    del state["stem.0.weight"]
    with pytest.raises(ValueError) as caught:
        net.load_state(state)
    assert str(caught.value).splitlines()[1:] == [
        "  stem.0.weight is missing",
        "  stem.2.bias has shape (9,), not (4,)",
        "  extra is not part of the model",
    ]
    assert net.gain.item() == 1


def test_first_values_follow_from_the_seed_and_the_name():
    def weights(seed):
        net = Net()
        net.reseed(seed)
        return net.blocks[0].weight.numpy(), net.blocks[1][0].weight.numpy()

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.allclose(weights(1), weights(2))
    assert not np.allclose(*weights(1))


def test_reseeding_keeps_loaded_values():
    net, state = Net(), Net().state()
    net.load_state(state)
    net.reseed(5)
    np.testing.assert_equal(net.state(), state)


def test_watching_records_each_call_with_its_shape():
    net = Net()
    with nn.watch_layers() as calls:
        net(X)
    net(X)
    assert [(call.name, call.shape) for call in calls] == [
        ("stem.0", (5, 4)),
        ("stem.2", (5, 4)),
        ("stem", (5, 4)),
        ("blocks.0", (5, 4)),
        ("GELU", (5, 4)),
        ("heads.main", (5, 2)),
        ("", (5, 2)),
    ]
    assert calls[-1].module is net


def test_a_call_through_super_is_one_call():
    class Doubled(nn.Linear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    with nn.watch_layers() as calls:
        nn.Sequential(Doubled(3, 2))(X)
    assert [call.name for call in calls] == ["0", ""]


def test_nodes_carry_the_name_of_their_layer():
    net, layers = Net(), []

    def loss():
        y = net(X)
        layers.extend(node.scope.layer for node in ancestors([y.node]) if node.op.flops(node))
        return y.sum()

    dn.value_and_grad(loss, net.parameters())()
    assert layers == ["stem.0", "blocks.0", "heads.main"]


def test_a_module_without_a_call_says_what_to_define():
    class Habit(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(dn.ShapeError, match=r"Habit .* rename its forward to __call__"):
        Habit()(X)


@pytest.mark.parametrize("layer", [[nn.ReLU()], nn.ReLU])
def test_sequential_refuses_a_list_or_a_class(layer):
    with pytest.raises(TypeError, match="Layer 0"):
        nn.Sequential(layer)


def test_a_module_prints_its_tree():
    model = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU()))
    tree = ["Sequential()", "  0: Linear(weight=[3, 2], bias=[3])", "  1: Sequential()"]
    assert str(model).splitlines() == [*tree, "    0: ReLU()"]
