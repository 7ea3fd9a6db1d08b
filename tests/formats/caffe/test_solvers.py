"""A converted solver takes the steps that Caffe takes, and says what it leaves behind."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

import distnet as dn
from distnet.config import load_config
from distnet.formats import caffe

SOLVERS = json.loads((Path(__file__).parent / "fixtures" / "solvers.json").read_text())
SOLVER = "net: 'examples/net.prototxt' base_lr: 0.1 weight_decay: 0.05 max_iter: 6 "
FIXED = SOLVER + "lr_policy: 'fixed' "
NETWORK = """
layer { name: "d" type: "Data" top: "data" top: "label" data_param { source: "db" batch_size: 8 } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    inner_product_param { num_output: 10 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


@pytest.fixture
def convert(tmp_path):
    """Gives the config's file for a solver and its network."""

    def converted(solver, network=NETWORK):
        (tmp_path / "net.prototxt").write_text(network)
        (tmp_path / "solver.prototxt").write_text(solver)
        job = tmp_path / "job.yaml"
        job.write_text(caffe.solver_config(tmp_path / "solver.prototxt", tmp_path))
        return job

    return converted


@pytest.mark.parametrize("name", SOLVERS)
def test_each_method_and_policy_takes_caffes_steps(convert, fixtures, name):
    job = convert(SOLVER + SOLVERS[name], (fixtures / "training.prototxt").read_text())
    config, expected = load_config(job, ["data.name=digits"]), np.load(fixtures / "training.npz")
    model = config.model.build((5, 4, 2), 3)
    caffe.load_weights(model, fixtures / "training.caffemodel")
    optimizer = config.optimizer.build(model.parameters(), config.schedule.build(6))
    x = dn.tensor(np.moveaxis(expected["data"], 1, -1))
    labels = dn.tensor(expected["labels"].astype(np.int32))
    gradients_of = dn.value_and_grad(
        lambda: config.loss.build(model(x), labels).mean(), model.parameters()
    )
    for _ in range(config.train.steps):
        optimizer.update(gradients_of()[1])
    np.testing.assert_allclose(model(x).numpy(), expected[name], atol=1e-4)


def test_a_converted_solver_trains(convert, tmp_path):
    network = NETWORK.replace('"db"', '"digits_train_lmdb"').replace('"fc" type', '"a/b.c" type')
    network = network.replace("data_param", "transform_param { scale: 0.0625 } data_param")
    job = convert(FIXED.replace("max_iter: 6", "max_iter: 150 iter_size: 2"), network)
    dn.train(job, ["device=cpu", "optimizer.weight_decay=0", f"out={tmp_path / 'run'}"])
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["val_accuracy"] > 0.7


def test_hdf5_lists_beside_the_solver_are_the_data(convert, tmp_path):
    layers = ""
    for phase, count in {"TRAIN": 32, "TEST": 12}.items():
        with h5py.File(tmp_path / f"{phase}.h5", "w") as file:
            file["pixels"] = np.random.default_rng(count).normal(size=(count, 3, 6, 5))
            file["kind"] = np.arange(count, dtype=np.float32) % 10
        (tmp_path / f"{phase}.txt").write_text(f"{phase}.h5\n")
        layers += f"""layer {{ type: "HDF5Data" top: "pixels" top: "kind"
            include {{ phase: {phase} }}
            hdf5_data_param {{ source: "examples/{phase}.txt" batch_size: 8 }} }}"""
    rest = NETWORK[NETWORK.index('layer { name: "fc"') :]
    job = convert(FIXED, layers + rest.replace('"data"', '"pixels"').replace('"label"', '"kind"'))
    dataset = load_config(job).data.build()
    assert (dataset.shape, len(dataset.train), len(dataset.val)) == ((6, 5, 3), 32, 12)


def test_cifar10_quick_keeps_its_settings_and_names_the_rest(reference, tmp_path):
    text = caffe.solver_config(reference / "cifar10_quick_solver.prototxt", tmp_path)
    config = yaml.safe_load(text)
    assert config["data"] == {"name": "cifar10", "std": 1}
    assert config["train"] == {"steps": 4000, "batch_size": 100, "log_every": 100}
    assert (config["optimizer"]["lr"], config["optimizer"]["weight_decay"]) == (0.001, 0.004)
    for name in ("test_iter", "test_interval", "snapshot_prefix", "solver_mode", "binaryproto"):
        assert name in text


def test_a_mean_file_and_weights_beside_the_solver_are_used(convert, fixtures, tmp_path):
    for name in ("mean.binaryproto", "training.caffemodel"):
        shutil.copy(fixtures / name, tmp_path)
    transform = 'transform_param { mean_file: "data/mean.binaryproto" scale: 0.5 } data_param'
    job = convert(
        FIXED + "weights: 'training.caffemodel'", NETWORK.replace("data_param", transform)
    )
    config = yaml.safe_load(job.read_text())
    assert config["model"] == {"name": "net.prototxt", "weights": "training.caffemodel"}
    assert (config["data"]["mean"], config["data"]["std"]) == ("mean.binaryproto", 2)
    assert "Point data.path at" in job.read_text()


@pytest.mark.parametrize(
    ("kind", "loss", "factor"),
    [("EuclideanLoss", "mse", 5), ("SigmoidCrossEntropyLoss", "binary_cross_entropy", 10)],
)
def test_rates_make_up_for_a_loss_that_sums(convert, kind, loss, factor):
    config = yaml.safe_load(convert(FIXED, NETWORK.replace("SoftmaxWithLoss", kind)).read_text())
    assert config["loss"] == {"name": loss}
    assert config["optimizer"]["lr"] == pytest.approx(0.1 * factor)
    assert config["optimizer"]["weight_decay"] == pytest.approx(0.05 / factor)


def test_a_second_loss_is_said_to_be_left_out(convert):
    second = 'layer { name: "aux" type: "HingeLoss" bottom: "fc" bottom: "label" loss_weight: 0.3 }'
    assert "NOT TRAINED ON: the loss of layer aux" in convert(FIXED, NETWORK + second).read_text()


def test_a_network_inside_the_solver_is_the_model(convert, tmp_path):
    job = convert(FIXED.replace("net: 'examples/net.prototxt'", f"net_param {{ {NETWORK} }}"))
    assert yaml.safe_load(job.read_text())["model"] == {"name": "solver.prototxt"}
    assert "fc" in caffe.load(tmp_path / "solver.prototxt", (4,)).modules()


def test_names_from_the_files_stay_in_comments(convert):
    job = convert(FIXED, NETWORK.replace('"db"', r'"db\nout: elsewhere\302\205seed: 1"'))
    assert set(yaml.safe_load(job.read_text())) == {
        *("model", "data", "loss", "optimizer", "schedule", "train")
    }


def test_a_solver_cannot_name_a_file_outside_its_folder(tmp_path):
    (tmp_path / "net.prototxt").write_text(NETWORK)
    solver = tmp_path / "inner" / "solver.prototxt"
    solver.parent.mkdir()
    for name in ("../net.prototxt", tmp_path / "net.prototxt"):
        solver.write_text(FIXED.replace("examples/net.prototxt", str(name)))
        with pytest.raises(dn.Refused, match="not in its folder"):
            caffe.solver_config(solver, tmp_path)


@pytest.mark.parametrize(
    ("solver", "network", "message"),
    [
        (NETWORK, NETWORK, "is not a solver"),
        (SOLVER, NETWORK, "lr_policy is missing"),
        (SOLVER + "lr_policy: 'step' gamma: 0.1", NETWORK, "stepsize should be at least 1"),
        (FIXED + "regularization_type: 'L1' warmup: 3", NETWORK, "(?s)not L1.*warmup is not"),
        (FIXED + "train_state { stage: 'a' }", NETWORK, "train_state.stage is not supported"),
        (FIXED, NETWORK.replace("SoftmaxWithLoss", "HingeLoss"), "a config has no HingeLoss"),
        (FIXED, NETWORK.replace('bottom: "label"', 'bottom: "data"'), "data is not a label"),
    ],
    ids=["network", "policy", "stepsize", "several", "stage", "hinge", "autoencoder"],
)
def test_what_cannot_be_carried_over_is_refused(convert, solver, network, message):
    with pytest.raises(dn.Refused, match=message):
        convert(solver, network)
