"""Masks stay as they are, and what an exporter repeated for each sample trains as one value."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import distnet as dn
from distnet.formats.onnx import load
from distnet.formats.onnx.reading.buffers import FOLDED_FROM, SIGNATURE
from tests.formats.onnx.support import small_file

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 6)).astype(np.float32)
BIAS, QUERY = RANDOM.normal(size=(2, 3, 3)).astype(np.float32)


def transformer(path, batch):
    """The batch is the first axis of one value, the second of another, and merged in a third."""
    nodes = [
        make_node("MatMul", ["x", "first"], ["embedded"]),
        make_node("Concat", ["token", "embedded"], ["joined"], axis=1),
        make_node("Reshape", ["joined", "merged"], ["heads"]),
        make_node("Add", ["heads", "bias"], ["biased"]),
        make_node("Reshape", ["biased", "apart"], ["tokens"]),
        make_node("Transpose", ["tokens"], ["turned"], perm=[1, 0, 2]),
        make_node("MatMul", ["turned", "weight"], ["projected"]),
        make_node("Add", ["projected", "zeros"], ["shifted"]),
        make_node("Mul", ["query", "shifted"], ["scores"]),
        make_node("ReduceMean", ["scores"], ["y"], axes=[0], keepdims=0),
    ]
    arrays = {
        "token": np.zeros((batch, 3), np.float32),
        "merged": np.array([batch * 3, 3]),
        "bias": np.tile(BIAS, (batch, 1)),
        "apart": np.array([batch, 3, 3]),
        "weight": BIAS[:, :2].copy(),
        "zeros": np.zeros(2, np.float32),
        "query": np.tile(QUERY[:, None, :2], (1, batch, 1)),
    }
    return load(small_file(path, nodes, (batch, 6), first=np.eye(6, dtype=np.float32), **arrays))


def trained(model):
    optimizer = dn.optim.SGD(model.parameters(), lr=0.1)
    loss = dn.value_and_grad(lambda x: (model(x) - x[:, :2]).mean() ** 2, model.parameters())
    for _ in range(3):
        optimizer.update(loss(dn.tensor(X))[1])
    return model


def test_a_file_with_a_fixed_batch_trains_as_one_made_for_single_samples(tmp_path):
    single, fixed = (trained(transformer(tmp_path / "net.onnx", batch)) for batch in (1, 2))
    assert {"token", "bias", "query", "zeros"} <= fixed.parameters().keys()
    assert single.state()["token"].any()
    assert len(set(fixed.state()["zeros"])) == 2
    np.testing.assert_allclose(fixed(dn.tensor(X)).numpy(), single(dn.tensor(X)).numpy(), atol=1e-5)


def product_then(path, kind, array, batch="batch"):
    nodes = [make_node("MatMul", ["x", "w"], ["h"]), make_node(kind, ["h", "table"], ["y"])]
    shape = (batch, *array.shape[-2:]) if batch == "batch" else array.shape
    weight = np.eye(array.shape[-1], dtype=np.float32)
    return small_file(path, nodes, shape, w=weight, table=array.astype(np.float32))


def test_other_values_for_each_sample_predict_but_do_not_train(tmp_path):
    model = load(product_then(tmp_path / "net.onnx", "Add", X, batch=4))
    np.testing.assert_allclose(model(dn.tensor(X)).numpy(), 2 * X)
    with dn.using(training=True):
        with pytest.raises(dn.ShapeError, match="other values in table for each sample"):
            model(dn.tensor(X))
        model.freeze("table")
        np.testing.assert_allclose(model(dn.tensor(X)).numpy(), 2 * X)


ANGLES = np.arange(4)[:, None] / [1, 30, 900]


@pytest.mark.parametrize(
    ("kind", "array", "trains"),
    [
        ("Mul", np.tri(4, 6), False),
        ("Add", np.where(np.tri(4, 6), X, -np.inf), False),
        ("Add", np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], 1), False),
        ("Add", X, True),
        ("Mul", np.ones((4, 6)), True),
    ],
)
def test_masks_and_sinusoids_are_frozen(kind, array, trains, tmp_path):
    model = load(product_then(tmp_path / "net.onnx", kind, array))
    assert list(model.parameters()) == ["MatMul.weight", "table"][: 1 + trains]
    assert "table" in model.variables()


@pytest.mark.parametrize(
    ("array", "stated", "sources", "trains"),
    [
        (X, "b_table: BUFFER target='table' persistent=True", None, False),
        (np.tri(4, 6), "p_table: PARAMETER target='table'", None, True),
        (X, "b_pe: BUFFER target='pe' persistent=True", ["pe", "val_1"], False),
        (X, "p_pos: PARAMETER target='pos.weight'", ["arange", "pos.weight"], True),
    ],
)
def test_pytorchs_record_of_parameters_and_buffers_decides(
    array, stated, sources, trains, tmp_path
):
    path = product_then(tmp_path / "net.onnx", "Add", array)
    file = onnx.load(path)
    file.graph.metadata_props.add(key=SIGNATURE, value=f"p_w: PARAMETER target='w'\n{stated}")
    if sources:
        file.graph.value_info.add(name="table").metadata_props.add(
            key=FOLDED_FROM, value=str(sources)
        )
    onnx.save(file, path)
    assert ("table" in load(path).parameters()) == trains


def test_the_batch_is_followed_through_a_lookup_of_tokens(tmp_path):
    nodes = [make_node("Gather", ["words", "x"], ["h"]), make_node("Add", ["h", "places"], ["y"])]
    path = small_file(tmp_path / "net.onnx", nodes, (2, 3), words=X, places=np.stack([X[:3]] * 2))
    file = onnx.load(path)
    file.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(file, path)
    model, tokens = load(path), dn.tensor([[0, 1, 2], [3, 3, 1]])
    _, gradients = dn.value_and_grad(lambda: model(tokens)[0].sum(), model.parameters())()
    np.testing.assert_array_equal(gradients["places"].numpy(), np.ones((2, 3, 6)))

    with pytest.raises(dn.ShapeError, match="Index 4 is outside"):
        model(dn.tensor([[0, 1, 2]] * 3 + [[0, 4, 0]]))


def test_a_parameter_does_not_widen_half_precision_in_training(tmp_path):
    model, types = load(product_then(tmp_path / "net.onnx", "Add", X)), []

    def loss(x):
        types.append((y := model(x)).dtype)
        return y.sum()

    with dn.using(precision="fp16"):
        dn.value_and_grad(loss, model.parameters())(dn.tensor(X[None]))
    assert types == [dn.DType.float16]
