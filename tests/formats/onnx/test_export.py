"""Models of one's own, as ONNX files."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.core.tensor import lift
from distnet.formats.onnx import export, load, stored_description
from distnet.formats.onnx.writing import pointwise
from distnet.graph.scalars import SCALARS
from distnet.graph.windows import Fold, Unfold, Window
from tests.formats.onnx.support import described, expected, in_runtime, operators_in, samples

SHAPE = (6, 8, 4)
WINDOW = Window((2, 3), (2, 1), (1, 2))
MASK = np.tri(8, k=-1, dtype=bool)


def noise(*shape):
    return dn.tensor(np.random.default_rng(1).normal(0, 0.3, shape))


def halves_averaged(x):
    both = F.tanh(F.concatenate([x, F.flip(x, 2)]))
    return both[: len(x)] + both[len(x) :]


FUNCTIONS = {
    "identity": lambda x: x,
    "grouped conv": lambda x: F.conv(
        x, noise(6, 3, 2, 2), noise(6), (2, 1), [(1, 0), 2], (1, 2), 2
    ),
    "conv 1d": lambda x: F.conv(x[:, 0], noise(3, 3, 4), padding="same"),
    "conv 3d": lambda x: F.max_pool(F.conv(x[..., None], noise(2, 2, 2, 1, 1)), 2),
    "deconv": lambda x: F.deconv(x, noise(4, 3, 3, 3), noise(6), 2, 1, (1, 0), groups=2),
    "max pool": lambda x: F.max_pool(x, 3, 2, 1, "ceil"),
    "avg pool": lambda x: F.avg_pool(x, 3, 2, 1, "ceil", count_include_pad=False),
    "zeros, then max pool": lambda x: F.max_pool(
        F.pad(-abs(x), [(0, 0), (1, 1), (1, 1), (0, 0)]), 2
    ),
    "adaptive pools": lambda x: F.adaptive_avg_pool(x, (4, 3)) + F.adaptive_max_pool(x, (4, 3)),
    "unfold": lambda x: lift(Unfold(WINDOW), x),
    "excitation": lambda x: x * F.sigmoid(F.linear(x.mean((1, 2)), noise(4, 4)))[:, None, None],
    "resize": lambda x: F.resize(x, (9, 5), mode="linear") + F.resize(x, (9, 5)),
    "doubling": lambda x: F.resize(x, scale=2),
    "pads": lambda x: F.pad(
        F.pad(x, [(0, 0), (2, 1), (0, 3), (0, 0)], "reflect"), [(0, 0)] * 3 + [(1, 2)], "edge"
    ),
    "slices": lambda x: x[:, ::-2, 7:2:-1, 1::2] + x[:, -1:, :5, [3, 0]],
    "transposes": lambda x: F.softmax(x.transpose(0, 2, 3, 1), 2) @ noise(6, 3),
    "norms": lambda x: F.group_norm(x, 2, noise(4)) + F.rms_norm(x) + F.local_response_norm(x, 3),
    "layer norms": lambda x: F.layer_norm(x, noise(4), eps=0.1) + F.layer_norm(x, noise(8, 4)),
    "activations": lambda x: (
        F.leaky_relu(x, 0.3) + F.elu(x) + F.softplus(x) + F.gelu(x) + F.silu(x)
    ),
    "softmaxes": lambda x: (
        F.softmax(x) + F.log_softmax(x) + F.clip(x, -0.5, 1) + F.prelu(x, noise(4))
    ),
    "analysis": lambda x: (
        F.atan2(x, F.flip(x, 1)) + F.log1p(abs(x)) + F.log2(x * x + 1) + F.sinc(x)
    ),
    "integers": lambda x: (x * 5).astype("int32") // 3 + x.argmax(keepdims=True) % -3 + F.sign(x),
    "booleans": lambda x: (
        F.where((x > 0).any(1, keepdims=True) ^ (x != 1), x > 1, x < 0).max(2) * 1.0
    ),
    "reductions": lambda x: x.min(1) + F.var(x, 1) + F.prod(x, 1) + F.cumsum(x, 2).sum(1),
    "lookup": lambda x: F.embedding(x.argmax(), noise(4, 3)),
    "sorting": lambda x: F.topk(x, 2)[0],
    "attention": lambda x: (
        F.attention(x, x, x, causal=True) + F.attention(x, x, x, dn.tensor(MASK))
    ),
    "einsum": lambda x: F.einsum("nhwc,nhvc->nwv", x, x),
    "fourier": lambda x: F.fft(x[..., :2], 1),
    "batch statistics": lambda x: F.batch_norm(x),
    "batch in a constant": lambda x: x[:, 0, 0] + F.ones((len(x), 4)) + F.arange(len(x))[:, None],
    "batch in the middle": lambda x: (
        F.relu(x.transpose(1, 0, 2, 3).reshape(6, -1)).reshape(6, len(x), 32).sum(0)
    ),
    "two views": halves_averaged,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_function_runs_at_any_batch_size_and_imports_back(name, tmp_path):
    model, description, path = nn.Sequential(FUNCTIONS[name]), described(SHAPE), tmp_path / "f.onnx"
    export(model, SHAPE, description, path)
    onnx.checker.check_model(path, full_check=True)
    for count in (1, 2, 5):
        x = samples(count, SHAPE)
        wanted = expected(model, description, x)
        np.testing.assert_allclose(in_runtime(path, x), wanted, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(load(path)(dn.tensor(x)).numpy(), wanted, rtol=1e-4, atol=1e-4)


def test_every_scalar_function_of_a_forward_pass_has_a_form():
    assert SCALARS.keys() - pointwise.OPERATORS.keys() - pointwise.FORMULAS.keys() == {
        "hash",
        "gelu_slope",
        "gelu_tanh_slope",
        "silu_slope",
    }


def test_common_functions_become_the_operators_of_their_names(tmp_path):
    layers = nn.LayerNorm(4), F.sigmoid, nn.ReLU6(), F.leaky_relu, F.softplus, F.softmax
    export(nn.Sequential(*layers), (4,), described((4,)), tmp_path / "f.onnx")
    names = "Sub Div LayerNormalization Sigmoid Clip LeakyRelu Softplus Softmax"
    assert operators_in(tmp_path / "f.onnx") == names.split()


def test_a_length_that_equals_the_traced_batch_size_stays_fixed(tmp_path):
    model, description = nn.Sequential(nn.Linear(101, 103), F.flatten), described((107, 101))
    export(model, (107, 101), description, tmp_path / "f.onnx")
    x = samples(2, (107, 101))
    wanted = expected(model, description, x)
    np.testing.assert_allclose(in_runtime(tmp_path / "f.onnx", x), wanted, atol=1e-4)


def test_numbers_come_out_in_their_own_units_and_the_description_is_stored(tmp_path):
    model, path = nn.Sequential(F.flatten, nn.Linear(192, 2)), tmp_path / "f.onnx"
    description = described(
        SHAPE, 2, target="number", target_mean=(5.0, -3.0), target_std=(2.0, 9.0)
    )
    names = ('Größe "cm"', "a,b\n")
    description = replace(
        description, class_names=names, mean=samples(1, SHAPE, 3)[0], recipe={"size": 6}
    )
    export(model, SHAPE, description, path)
    x = samples(2, SHAPE)
    wanted = expected(model, description, x) * [2, 9] + [5, -3]
    np.testing.assert_allclose(in_runtime(path, x), wanted, atol=1e-4)
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert tuple(json.loads(metadata["class_names"])) == names

    stored = stored_description(path)
    assert (stored.shape, stored.class_names, stored.recipe) == (SHAPE, names, {"size": 6})
    again = expected(load(path), stored, x) * stored.target_std + stored.target_mean
    np.testing.assert_allclose(again, wanted, atol=1e-4)


def test_all_that_has_no_form_is_named_and_the_old_file_stays(tmp_path):
    class Noisy(nn.Module):
        def __call__(self, x):
            return x + F.uniform(x.shape)

    model = nn.Sequential(Noisy(), lambda x: lift(Fold(WINDOW, (6, 8)), lift(Unfold(WINDOW), x)))
    path = tmp_path / "f.onnx"
    path.write_text("old")
    with pytest.raises(dn.Refused, match=r"a random draw, in 0\n  Fold, in the model"):
        export(model, SHAPE, described(SHAPE), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("f.onnx", "old")]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / len(x), "changes with the batch size"),
        (lambda x: F.stack([2 * sample for sample in x]), "changes with the batch size"),
        (lambda x: x + dn.tensor(np.ones(x.shape)), "an array with the batch size"),
        (lambda x: x.reshape(7, 4), "any number of samples"),
        (lambda x: (x, x), "returns a tuple"),
    ],
)
def test_a_model_that_cannot_have_a_free_batch_size_is_refused(function, message, tmp_path):
    with pytest.raises(dn.Refused, match=message):
        export(nn.Sequential(function), (4,), described((4,)), tmp_path / "f.onnx")


def test_onnx_is_not_imported_until_it_is_needed():
    program = "import sys, distnet.formats.onnx; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
