"""Every model of the zoo exports, runs in ONNX Runtime and imports back."""

import numpy as np
import onnx
import pytest

import distnet as dn
from distnet import models
from distnet.core.storage import Stored
from distnet.core.trace import Trace, tracing
from distnet.formats.dry_run import placeholder
from distnet.formats.onnx import export, load
from distnet.graph.convolution import Convolution
from distnet.graph.dtypes import DType
from distnet.graph.movement import Transpose
from distnet.graph.node import ancestors
from tests.formats.onnx.support import described, expected, in_runtime, operators_in, samples

FACTORIES = {name: x for name, x in models.MODELS.items() if name not in models.IS_CAUSAL}
SHAPES = {"alexnet": (67, 67, 3)}


def pictures(shape, seed):
    """Of different brightness, so that even a deep network tells them apart."""
    return samples(3, shape, seed) * np.float32([1, 0.2, 2]).reshape(3, 1, 1, 1)


def randomised(model, shape):
    """Leaves no weight at 0 or 1, and statistics that suit the weights but are no batch's own."""
    model.reseed(0)
    random = np.random.default_rng(0)
    for name, parameter in model.parameters().items():
        if (value := parameter.numpy()).min() == value.max():
            # Small factors keep a deep residual network from amplifying rounding errors.
            scale = 0.3 if "bn" in name else 1
            parameter.assign(scale * value + random.normal(0, 0.05, value.shape))
    norms = [part for part in model.modules().values() if isinstance(part, dn.nn.BatchNorm)]
    for norm in norms:
        norm.momentum = 1
    if norms:
        with dn.using(training=True):
            model(dn.tensor(np.concatenate([pictures(shape, 1), pictures(shape, 2)]) / 50 - 2))
    for norm in norms:
        norm.running_var.assign(norm.running_var + 0.1 * norm.running_var.mean())
    return model


@pytest.mark.parametrize("name", FACTORIES)
def test_a_model_matches_onnx_runtime_and_imports_back(name, tmp_path):
    shape, path = SHAPES.get(name, (32, 32, 3)), tmp_path / "model.onnx"
    model, description = randomised(FACTORIES[name](shape, 5), shape), described(shape)
    export(model, shape, description, path)
    onnx.checker.check_model(path, full_check=True)

    x = pictures(shape, 0)
    wanted = expected(model, description, x)
    assert np.abs(wanted[0] - wanted[1]).max() > 1e-3
    np.testing.assert_allclose(in_runtime(path, x), wanted, rtol=0, atol=1e-4)
    np.testing.assert_allclose(in_runtime(path, x[:1]), wanted[:1], rtol=0, atol=1e-4)

    back = load(path)
    np.testing.assert_allclose(back(dn.tensor(x)).numpy(), wanted, rtol=0, atol=1e-4)
    assert back.parameters().keys() >= model.parameters().keys()
    if name != "vit":
        assert back.parameters().keys() == model.parameters().keys()
        # The one is for flattening, which has the channels last.
        assert operators_in(path).count("Transpose") <= 1
    path.unlink()


def test_a_residual_network_has_the_usual_operators_and_comes_back_in_our_layout(tmp_path):
    shape, path = (32, 32, 3), tmp_path / "model.onnx"
    model = models.resnet18(shape, 5)
    export(model, shape, described(shape), path)
    usual = "Sub Div Conv BatchNormalization Relu MaxPool Add GlobalAveragePool Reshape Gemm"
    assert set(operators_in(path)) <= set(usual.split())

    back = load(path)
    assert {name: x.shape for name, x in back.variables().items()} == {
        name: x.shape for name, x in model.variables().items()
    }
    with tracing(Trace(eager=False)), dn.using(precision="fp16", training=True):
        nodes = ancestors([back(placeholder((8, *shape))).node])
    assert not any(isinstance(node.op, Transpose) and len(node.shape) > 2 for node in nodes)
    convolutions = [node for node in nodes if isinstance(node.op, Convolution)]
    assert {node.dtype for node in convolutions} == {DType.float16}
    assert all(isinstance(node.inputs[1].inputs[0].op, Stored) for node in convolutions)
    assert "layer1.0.conv2" in {node.scope.layer for node in convolutions}
