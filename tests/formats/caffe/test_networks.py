"""Networks compute what Caffe computes, and are ordinary modules."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.formats import caffe
from distnet.formats.caffe.layers import LAYERS, ends
from distnet.formats.imported import Blob
from distnet.nn.calls import watch_layers

INPUT = 'input: "data" input_shape { dim: [2, 3, 6, 6] }\n'
DATA = 'layer { name: "d" type: "Data" top: "data" top: "label" %s }\n'
DENSE = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: %d weight_filler { %s } } %s }\n"""
COPY = 'layer { name: "copy" type: "Power" bottom: "data" top: "copy" }'


def outputs_of(model, x):
    return {name: y.channels_first() for name, y in model.outputs({"data": Blob(x)}).items()}


def assert_match(found, expected, atol):
    assert set(found) == set(expected) - {"data"}
    for name, y in found.items():
        np.testing.assert_allclose(y.numpy(), expected[name], 0, atol, err_msg=name, strict=True)


def test_det1_matches_opencv_on_another_size_than_declared(reference, device):
    model, expected = caffe.load(reference / "det1.prototxt"), np.load(reference / "det1.npz")
    assert caffe.load_weights(model, reference / "det1.caffemodel") == []
    assert model.input_shapes == {"data": (1, 3, 12, 12)}
    found = dn.jit(lambda x: outputs_of(model, x))(dn.tensor(expected["data"]))
    assert_match(found, expected, 1e-5)
    scores = model(dn.tensor(np.moveaxis(expected["data"], 1, -1)))
    np.testing.assert_allclose(F.softmax(scores).numpy()[..., 1], expected["prob1"][:, 1], 0, 1e-5)


def test_each_layer_gives_caffes_values(fixtures, device):
    model, expected = caffe.load(fixtures / "layers.prototxt"), np.load(fixtures / "layers.npz")
    assert caffe.load_weights(model, fixtures / "layers.caffemodel") == []
    found = dn.jit(lambda x: outputs_of(model, x))(dn.tensor(expected["data"]))
    assert_match(found, expected, 2e-5)
    computing = {x for x in LAYERS.values() if not issubclass(x, ends.Source | ends.Sink)}
    assert {type(layer) for layer in model.layers.values()} == computing


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("bvlc_alexnet/deploy", None, 60_965_224),
        ("bvlc_alexnet/train_val", (256, 256, 3), 60_965_224),
        ("lenet_train_test", (28, 28, 1), 431_080),
        ("cifar10_quick_train_test", (32, 32, 3), 145_578),
        ("cifar10_full_train_test", (32, 32, 3), 89_578),
    ],
)
def test_caffes_examples_have_their_parameters(reference, name, shape, parameters):
    model = caffe.load(reference / f"{name}.prototxt", shape)
    assert sum(parameter.size for parameter in model.parameters().values()) == parameters


def test_layers_are_parts_under_their_names_with_weights_channels_last(network):
    relu = 'layer { name: "c" type: "ReLU" bottom: "%s" top: "%s" }'
    conv = """layer { name: "c" type: "Convolution" bottom: "data" top: "c"
        convolution_param { num_output: 4 kernel_size: 6 } }"""
    model = network(INPUT + relu % ("data", "data") + conv + relu % ("c", "c"))
    with watch_layers() as calls:
        model(F.zeros((5, 6, 6, 3)))
    shapes = {call.name: call.shape for call in calls}
    assert shapes == {"c#2": (5, 6, 6, 3), "c": (5, 1, 1, 4), "c#3": (5, 1, 1, 4), "": (5, 4)}
    assert model.variables()["c.weight"].shape == (4, 6, 6, 3)


def test_phases_follow_training_and_share_weights_by_a_layers_name(network):
    model = network(
        DATA % "" + 'layer { type: "Power" bottom: "data" top: "data" power_param { scale: 3 } '
        "exclude { phase: TEST } }"
        + 'layer { type: "Exp" bottom: "data" top: "data" include { stage: "other" } }'
        + DENSE % (1, "value: 1", "include { phase: TRAIN }")
        + DENSE % (1, "value: 7", "include { phase: TEST }")
        + 'layer { type: "EuclideanLoss" bottom: "fc" bottom: "label" top: "loss" }',
        shape=(2,),
    )
    assert list(model.parameters()) == ["fc.weight", "fc.bias"]
    assert model(F.ones((1, 2))).item() == 2
    with dn.using(training=True):
        assert model(F.ones((1, 2))).item() == 6


def test_the_old_form_reads_as_the_new(network):
    model = network(
        """input: "data" input_dim: 1 input_dim: 2 input_dim: 1 input_dim: 1
        layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc" blobs_lr: 0 blobs_lr: 2
            weight_decay: 1 weight_decay: 0 inner_product_param { num_output: 3 } }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "data" }"""
    )
    ((name, bias),) = model.parameters().items()
    assert (name, bias.lr_mult, bias.decay_mult) == ("fc.bias", 2, 0)


def test_a_data_layer_crops_and_mirrors_at_random_only_in_training(network):
    transform = "transform_param { crop_size: 2 mirror: true scale: 0.25 mean_value: [1, 2, 3] }"
    model = network(DATA % transform + COPY, shape=(4, 5, 3))
    assert (model.input_mean, model.input_std) == ((3, 2, 1), 4)
    image = np.arange(60, dtype=np.float32).reshape(4, 5, 3)
    batch = dn.tensor(np.tile(image, (400, 1, 1, 1)))
    assert {x.tobytes() for x in model(batch).numpy()} == {image[1:3, 1:3].tobytes()}
    windows = [image[row : row + 2, column : column + 2] for row, column in np.ndindex(3, 4)]
    with dn.using(training=True):
        drawn = {x.tobytes() for x in model(batch).numpy()}
    assert drawn == {x[:, ::step].tobytes() for x in windows for step in (1, -1)}


@pytest.mark.parametrize(
    ("filler", "mean", "std"),
    [
        ("value: 2", 2, 0),
        ('type: "uniform" min: 1 max: 4', 2.5, 3 / 12**0.5),
        ('type: "gaussian" mean: 1 std: 0.5', 1, 0.5),
        ('type: "gaussian" sparse: 125', 0, 0.5),
        ('type: "xavier"', 0, 108**-0.5),
        ('type: "xavier" variance_norm: AVERAGE', 0, 304**-0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, 250**-0.5),
        ('type: "positive_unitball"', 1 / 108, 1 / 108 / 3**0.5),
    ],
)
def test_fillers_draw_from_caffes_distributions(network, filler, mean, std):
    model = network(INPUT + DENSE % (500, filler, ""))
    model.reseed(0)
    weight = model.state()["fc.weight"]
    np.testing.assert_allclose([weight.mean(), weight.std()], [mean, std], atol=0.03 * std)


def test_the_bilinear_filler_interpolates(network):
    model = network(
        INPUT
        + """layer { name: "up" type: "Deconvolution" bottom: "data" top: "up" convolution_param {
        num_output: 3 group: 3 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } } }"""
    )
    ramp = [0.25, 0.75, 0.75, 0.25]
    np.testing.assert_allclose(model.state()["up.weight"][2, :, :, 0], np.outer(ramp, ramp))


def test_files_as_editors_save_them_read_alike(network):
    text = INPUT + DENSE % (1, "value: 1.5f", "")
    saved = b"\xef\xbb\xbf# \xca\xfd\xbe\xdd\r\n" + text.replace("\n", ";\r\n").encode()
    saved = saved.replace(b"_param {", b"_param: {")
    assert network(saved)(F.ones((1, 6, 6, 3))).item() == 162


def test_all_that_is_not_supported_is_named_in_one_message(network):
    with pytest.raises(dn.Refused) as refusal:
        network(
            INPUT
            + 'layer { type: "Python" python_param { module: "os" } }\n' * 2
            + 'layer { type: "Pooling" bottom: "data" top: "p"\n'
            "pooling_param { pool: STOCHASTIC kernel_size: 2 dilation: 2 } lrn_param { } }"
        )
    assert [line.partition(".prototxt:")[2] for line in str(refusal.value).splitlines()] == [
        "2: A layer of type Python is not supported. (2 times)",
        "5: layer.pooling_param.pool should be one of MAX, AVE, not STOCHASTIC.",
        "5: layer.pooling_param.dilation is not supported.",
        "5: layer.lrn_param is not supported.",
    ]


POOL = 'layer { name: "p" type: "Pooling" bottom: "data" top: "p" pooling_param { %s } }'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no input"),
        (INPUT, "computes nothing"),
        (INPUT + COPY[:-1], "ends in the block that line 2 opens"),
        (bytes(range(256)) * 100, "not protobuf text"),
        ("a {" * 5000, "nested more than"),
        (" " * (2**24 + 1), "larger than"),
        ('net: "other.prototxt"', "is a solver"),
        (DATA % "" + COPY, "does not declare the shape of data"),
        (INPUT + COPY.replace('"data"', '"date"'), "layer copy: no earlier layer has the top date"),
        (INPUT.replace("6", "999999") + COPY, "too large"),
        (INPUT + DENSE % (10**9, "", ""), "layer fc: .* over 2,147,483,648 weights"),
        (INPUT + DENSE % (1, "", "") * 2, "same name"),
        (INPUT + DENSE % (1, "value: nan", ""), "should be a finite number"),
        (INPUT + DENSE % (1, "", "param {} " * 3), "3 params, but 2 blobs"),
        (INPUT + POOL % "kernel_size: 1 stride: 2", "round_mode: FLOOR"),
        (INPUT + POOL % "kernel_h: 2", "both kernel_h and kernel_w"),
        (INPUT + POOL % "kernel_size: 9", "prototxt:2: layer p: "),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) and value.isprintable() else "file",
)
def test_a_broken_network_is_refused(network, text, message):
    with pytest.raises(dn.Refused, match=message):
        network(text)


def test_parsing_stops_at_the_limit_on_fields(network, monkeypatch):
    monkeypatch.setattr("distnet.formats.prototext.MAX_FIELDS", 100)
    with pytest.raises(dn.Refused, match="more than the 100 fields"):
        network("input_dim: 1 " * 101 + "}")
