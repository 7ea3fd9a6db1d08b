"""Each kind of target trains with its own loss, and is scored and predicted in its own terms."""

import csv
import io
import json
import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn import metrics

import distnet as dn
from distnet.checkpoint.loading import open_model
from distnet.inference.prediction import Form, predict
from distnet.inference.scoring import assess
from distnet.training.experiment import prepare

pytestmark = pytest.mark.forks

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(640, 5)).astype(np.float32)
LABELS = {
    "class": FEATURES[:, :3].argmax(axis=1),
    "multilabel": (FEATURES[:, :3] > 0.3).astype(np.uint8),
    "number": 1000 + 50 * FEATURES[:, :2],
}
SETTINGS = {
    "model": {"name": "mlp"},
    "optimizer": {"name": "adamw", "lr": 0.01},
    "train": {"epochs": 6, "batch_size": 32, "eval_every": 3},
    "device": "cpu",
    "out": "run",
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_table(target, *overrides, **options):
    np.savez("data.npz", x=FEATURES, y=LABELS[target])
    return dn.train(SETTINGS | {"data": {"path": "data.npz"}}, overrides, **options)


def predicted_rows(capsys, *paths, top=None):
    capsys.readouterr()
    predict(open_model("run"), paths, Form(top=top))
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize(
    ("target", "loss", "score"),
    [
        ("class", "cross_entropy", "val_auroc"),
        ("multilabel", "binary_cross_entropy", "val_f1"),
        ("number", "mse", "val_r2"),
    ],
)
def test_a_target_is_learned_and_eval_repeats_the_last_scores(target, loss, score, device):
    result = train_table(target, f"device={device}")
    assert result.summary["target"] == target and result.summary[score] > 0.9
    assert f"name: {loss}" in (result.out / "config.yaml").read_text()
    scores = assess("run", [f"device={device}"]).scores
    assert scores == pytest.approx({name: result.summary[name] for name in scores}, rel=1e-2)
    assert train_table(target, f"device={device}").summary == result.summary


def test_eval_on_other_data_takes_all_of_it_and_agrees_with_predict(capsys):
    train_table("class")
    new = RANDOM.normal(3, 2, size=(300, 5)).astype(np.float32)
    true = new[:, :3].argmax(axis=1)
    np.savez("new.npz", x=new, y=true)
    scores = assess("run", ["data.path=new.npz"]).scores
    rows = predicted_rows(capsys, "new.npz", top=3)[1:]
    by_class = [sorted(rows[first : first + 3], key=lambda x: x[1]) for first in range(0, 900, 3)]
    probabilities = np.array(by_class)[..., 2].astype(float)
    assert scores["val_samples"] == 300
    assert scores["val_accuracy"] == metrics.accuracy_score(true, [int(x[1]) for x in rows[::3]])
    assert scores["val_loss"] == pytest.approx(
        -np.log(probabilities[np.arange(300), true]).mean(), rel=1e-4
    )


@pytest.mark.parametrize("path", ["data.npz", "copy.npz"])
@pytest.mark.parametrize(("target", "share"), [("class", "null"), ("class", 0.25), ("number", 0.2)])
def test_eval_on_the_runs_data_at_any_path_scores_no_training_sample(target, share, path):
    train_table(target, f"data.val={share}", "train.steps=2")
    expected = assess("run").scores
    Path("data.npz").rename(path)
    assert assess("run", [f"data.path={path}"]).scores == expected
    assert assess("run", [f"data.path={path}", "data.val=1"]).scores["val_samples"] == 640


def test_eval_takes_all_of_other_inputs_that_have_the_same_labels(capsys):
    train_table("class", "train.steps=2")
    np.savez("other.npz", x=FEATURES + 1, y=LABELS["class"])
    assert assess("run", ["data.path=other.npz"]).scores["val_samples"] == 640
    assert "copy" not in capsys.readouterr().err


def test_numbers_are_predicted_in_their_own_units(capsys):
    train_table("number")
    numbers = np.array([row[1:] for row in predicted_rows(capsys, "data.npz")[1:]], float)
    assert metrics.mean_absolute_error(LABELS["number"], numbers) < 5


def test_names_stay_text_in_a_spreadsheet(capsys):
    names = np.array(["=HYPERLINK(1)", "-1", 'a,"b"'])
    np.savez("data.npz", x=FEATURES, y=names[LABELS["class"]])
    dn.train(SETTINGS | {"data": {"path": "data.npz"}}, ["train.epochs=1"])
    written = {row[1] for row in predicted_rows(capsys, "data.npz")[1:]}
    assert written == {"'=HYPERLINK(1)", "-1", 'a,"b"'}


@pytest.mark.parametrize(
    ("target", "best_by", "choose"),
    [("class", "val_auroc", max), ("class", "val_f1/2", max), ("number", "val_mae", min)],
)
def test_any_score_can_choose_the_best_model(target, best_by, choose):
    lines = []
    settings = f"train.best_by={best_by}", "train.eval_every=1"
    result = train_table(target, *settings, callbacks=[lines.append])
    written = (result.out / "metrics.jsonl").read_text().splitlines()
    assert lines == list(map(json.loads, written))
    assert result.summary["best"][best_by] == choose(x[best_by] for x in lines if best_by in x)


@pytest.mark.parametrize(
    ("target", "override", "message"),
    [
        ("number", "loss=cross_entropy", "Use mse, mae, huber"),
        ("number", "train.best_by=val_accuracy", "Use val_loss, val_rmse"),
        ("class", "train.best_by=val_f1/cat", "no class cat"),
        ("number", "data.balance=true", "needs samples that have classes"),
        ("class", "data.patch=[4, 4]", "0 spatial axes"),
        ("class", "data.mean=[1, 2]", "each of the 5 channels"),
    ],
)
def test_a_setting_that_does_not_fit_the_data_is_refused(target, override, message):
    with pytest.raises(dn.Refused, match=message):
        train_table(target, override)


def test_a_callback_can_stop_the_run():
    with pytest.raises(dn.Stopped, match="step 10"):
        train_table("class", callbacks=[lambda line: dn.comm.world().ask("stop")])


VOLUMES = (
    *("digits.yaml", "model={name: unet, widths: [4]}", "data.path=scans", "data.patch=8"),
    *("data.val=0.3", "loss=dice_cross_entropy", "optimizer={name: adamw, lr: 0.05}"),
    *("train={steps: 60, batch_size: 6, norm_group: 2, eval_every: null}", "device=cpu"),
)
AFFINE = np.array([[0, 2, 0, 10], [-1.5, 0, 0, 20], [0, 0, 3, -5], [0, 0, 0, 1]])


@pytest.fixture
def scans(tmp_path):
    """Volumes of differing sizes, one of them thinner than a patch, with a bright box in each."""
    masks, random = {}, np.random.default_rng(0)
    for number in range(7):
        mask = np.zeros((10 + number, 13, 6 + 2 * number), np.uint8)
        mask[number : number + 5, 4:10, 1:5] = 1
        image = (mask + random.normal(0, 0.1, mask.shape)).astype(np.float32)
        for folder, values in {"imagesTr": image, "labelsTr": mask}.items():
            (tmp_path / "scans" / folder).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, AFFINE), f"scans/{folder}/{number}.nii.gz")
        masks[f"{number}.nii.gz"] = mask
    return masks


def test_volumes_train_on_patches_and_are_predicted_whole_with_their_geometry(
    scans, tmp_path, device
):
    summary = dn.train(VOLUMES[0], [*VOLUMES[1:], f"device={device}", "out=run"]).summary
    assert summary["val_dice"] > 0.9
    assert assess("run").scores["val_dice"] == pytest.approx(summary["val_dice"], abs=0.01)
    shutil.copytree("scans", "copy")
    assert assess("run", ["data.path=copy"]).scores["val_samples"] == summary["val_samples"]

    saved, paths = open_model("run"), [f"scans/imagesTr/{name}" for name in scans]
    predict(saved, paths, Form(tmp_path / "masks"))
    predict(saved, paths, Form(tmp_path / "masks.h5"))
    with h5py.File("masks.h5") as file:
        for number, (name, mask) in enumerate(scans.items()):
            image = nibabel.load(f"masks/{name}")
            np.testing.assert_array_equal(image.affine, AFFINE)
            np.testing.assert_array_equal(image.dataobj, file[f"masks/{number}"])
            assert (np.asarray(image.dataobj) == mask).mean() > 0.98
    with pytest.raises(dn.Refused, match="exists already"):
        predict(saved, paths, Form(tmp_path / "scans/imagesTr"))
    with pytest.raises(dn.Refused, match=r"--out masks\.h5"):
        predict(saved, paths, Form())


def test_patches_and_scores_do_not_depend_on_the_number_of_ranks(scans, run_ranks, tmp_path):
    for ranks in (1, 3):
        settings = "train.exact=true", "train.steps=5", "data.augment=[flip]", f"out=on-{ranks}"
        run_ranks(ranks, "-m", "distnet", "train", *VOLUMES, *settings)
    one, three = (load_file(tmp_path / f"on-{x}/model.safetensors") for x in (1, 3))
    np.testing.assert_equal(one, three)
    one, three = (json.loads((tmp_path / f"on-{x}/evaluation.json").read_text()) for x in (1, 3))
    assert one["confusion"] == three["confusion"]
    assert [x["place"] for x in one["worst"]] == [x["place"] for x in three["worst"]]


@pytest.mark.parametrize(("target", "score"), [("class", "val_loss"), ("number", "val_rmse")])
def test_an_exported_model_trains_on_from_where_it_was(target, score, run_ranks):
    np.savez("data.npz", x=3 + 10 * FEATURES, y=LABELS[target])
    config = SETTINGS | {"data": {"path": "data.npz"}}
    first = dn.train(config).summary
    run_ranks(1, "-m", "distnet", "convert", "run", "model.onnx")
    second = dn.train(config, ["model=model.onnx", "optimizer.lr=0", "out=again"]).summary
    assert second[score] == pytest.approx(first[score], rel=1e-3)


def test_an_ignored_label_is_the_one_that_the_files_have():
    masks = (FEATURES[:, :4].reshape(40, 8, 8) > 0).astype(np.uint8)
    images = masks[..., None] + np.float32(0.1) * FEATURES[:, 1:].reshape(40, 8, 8, 1)[::-1]
    masks[:, 0] = 255
    np.savez("data.npz", x=images, y=masks)
    settings = SETTINGS | {"model": {"name": "unet", "widths": [4]}, "data": {"path": "data.npz"}}
    overrides = "loss={name: dice_cross_entropy, ignore_label: 255}", "train.batch_size=4"
    dn.train(settings, overrides)
    found = assess("run")
    assert found.class_names == ("0", "1", "255")
    assert np.sum(found.confusion) == found.scores["val_samples"] * 7 * 8
    assert found.scores["val_accuracy"] > 0.95


CAFFE_NETWORK = """
layer { name: "in" type: "Data" top: "data" top: "label" data_param { batch_size: 8 }
        transform_param { scale: 0.25 mean_value: 3 } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


@pytest.mark.parametrize(("overrides", "expected"), [([], [3, 4]), (["data.std=2"], [3, 2])])
def test_a_caffe_network_gets_the_scale_of_its_data_layer(tmp_path, overrides, expected):
    (tmp_path / "net.prototxt").write_text(CAFFE_NETWORK)
    dataset = prepare({"model": "net.prototxt", "data": "digits"}, overrides).data.dataset
    assert [*dataset.mean, *dataset.std] == expected


def test_an_imported_network_for_other_classes_is_refused_with_the_ways_out(tmp_path):
    (tmp_path / "net.prototxt").write_text(CAFFE_NETWORK)
    with pytest.raises(dn.Refused, match=r"has 3 classes.* another name and num_output"):
        train_table("class", "model=net.prototxt")


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.npz", "missing.npz does not exist"), ("torn.npz", "torn.npz as NumPy arrays")],
)
def test_arrays_that_an_imported_network_cannot_read_are_refused(tmp_path, name, message):
    layer = 'layer { name: "relu" type: "ReLU" bottom: "x" top: "y" }'
    Path("net.prototxt").write_text(f'input: "x" input_shape {{ dim: 1 dim: 5 }} {layer}')
    np.savez_compressed("torn.npz", x=FEATURES)
    content = Path("torn.npz").read_bytes()
    Path("torn.npz").write_bytes(content[:55] + b"\xff" * 100 + content[155:])
    with pytest.raises(dn.Refused, match=message):
        predict(open_model("net.prototxt"), [name], Form(tmp_path / "out.h5"))


@pytest.mark.parametrize(
    ("data", "message"),
    [("{name: digits}", r"shape \(8, 8, 1\)"), ("{name: synthetic, shape: [5]}", "the classes 0")],
)
def test_eval_refuses_a_data_set_that_the_model_was_not_made_for(data, message):
    train_table("class", "train.epochs=1")
    with pytest.raises(dn.Refused, match=message):
        assess("run", [f"data={data}"])


@pytest.mark.parametrize("share", ["0.25", "'0.25'", "25%"])
def test_the_held_out_share_is_read_as_people_write_it(share):
    assert train_table("class", f"data.val={share}", "train.steps=1").summary["val_samples"] == 160


def test_a_text_that_training_did_not_have_is_pointed_out(tmp_path, run_ranks):
    rows = [f"{row},{('north', 'south')[row % 2]},{row / 3}" for row in range(100)]
    (tmp_path / "old.csv").write_text("\n".join(["size,side,y", *rows]))
    (tmp_path / "new.csv").write_text("size,side\n1,North\n2,nort\n")
    dn.train(SETTINGS | {"data": {"path": "old.csv"}}, ["train.steps=1"])
    result = run_ranks(1, "-m", "distnet", "predict", "run", "new.csv")
    assert result.stderr.startswith("new.csv row 3: side is 'nort', which training did not have.")
    assert len(result.stdout.splitlines()) == 3


def test_a_run_goes_on_with_a_copy_of_its_data_but_not_with_other_inputs():
    train_table("class", "train.steps=2")
    np.savez("copy.npz", x=FEATURES, y=LABELS["class"])
    np.savez("other.npz", x=FEATURES + 1, y=LABELS["class"])
    with pytest.raises(dn.Refused, match="the data has changed"):
        train_table("class", "train.steps=4", "data.path=other.npz")
    assert train_table("class", "train.steps=4", "data.path=copy.npz").summary["steps"] == 4
