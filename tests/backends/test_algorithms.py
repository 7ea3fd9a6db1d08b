"""engine.conv_algorithm and engine.workspace decide how each convolution runs."""

import pytest

import distnet as dn
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

RESNET = ["data={name: synthetic, samples: 8}", "train.batch_size=8", "device=cpu"]


def calls(*overrides):
    """The forward call of each layer that has one."""
    experiment = prepare("cifar10-resnet20.yaml", [*RESNET, *overrides])
    [plan] = TrainingStep(experiment).plans
    return {x.scope.layer: x.call for x in plan.launches if x.call and not x.scope.backward}


def test_layers_take_the_algorithm_of_the_first_pattern_that_fits():
    found = calls("engine.conv_algorithm={layer1.0.*: Expanded, layer1.*: direct}")
    layers = ["layer1.0.conv1", "layer1.1.conv1", "layer2.1.conv1"]
    assert [found[layer].name for layer in layers] == ["BLAS", "direct", "winograd"]


def test_no_call_asks_for_more_than_the_workspace():
    most = max(call.workspace for call in calls().values())
    assert (
        max(call.workspace for call in calls(f"engine.workspace={most // 4}").values()) <= most / 4
    )
    assert (
        max(call.workspace for call in calls("engine.conv_algorithm=least_memory").values()) < most
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("engine.conv_algorithm=gathered", "cpu back end has no convolution named 'gathered'"),
        ("engine.conv_algorithm=winograd", "cannot run Convolution in float32 for layer"),
        ("engine.conv_algorithm={stem.*: direct}", "stem.* fits no layer"),
        ("engine.cudnn=on", "engine.cudnn is on, but the device is cpu"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(override, message):
    with pytest.raises(dn.Refused, match=message):
        calls(override)
