"""Ignored labels and unlabelled places count in no loss or score, and are never predicted."""

import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

import distnet as dn
from distnet.checkpoint.loading import open_model
from distnet.inference.prediction import Form, predict
from distnet.inference.scoring import assess
from distnet.training.experiment import prepare

RANDOM = np.random.default_rng(0)
MASKS = RANDOM.integers(4, size=(4, 4, 6, 2), dtype=np.uint8)
SETTINGS = {"train": {"steps": 1, "batch_size": 2}, "device": "cpu", "out": "run"}
UNET = SETTINGS | {"model": {"name": "unet", "widths": [2]}}


@pytest.fixture(autouse=True)
def task(tmp_path, monkeypatch):
    """Three classes, and nnU-Net's label for places that nobody annotated."""
    monkeypatch.chdir(tmp_path)
    for part, offset in [("train", 10), ("val", 0)]:
        for folder in ("imagesTr", "labelsTr"):
            Path("d", part, folder).mkdir(parents=True)
        for row, mask in enumerate(MASKS):
            nibabel.Nifti1Image(mask + offset, np.eye(4)).to_filename(
                f"d/{part}/imagesTr/{row}.nii"
            )
            nibabel.Nifti1Image(mask, np.eye(4)).to_filename(f"d/{part}/labelsTr/{row}.nii")
    labels = {"background": 0, "liver": 1, "lesion": 2, "ignore": 3}
    Path("d/dataset.json").write_text(json.dumps({"labels": labels}))


def probabilities(*paths):
    predict(open_model("run"), paths, Form(Path("out.h5")))
    with h5py.File("out.h5") as file:
        return file["probabilities"][()]


def test_unlabelled_places_count_in_no_loss_or_score():
    summary = dn.train(UNET | {"data": {"path": "d"}, "loss": "cross_entropy"}).summary
    found, labels = probabilities("d/val/imagesTr")[MASKS < 3], MASKS[MASKS < 3]
    assert found.shape[-1] == 3
    assert summary["val_accuracy"] == pytest.approx((found.argmax(axis=1) == labels).mean())
    losses = -np.log(found[np.arange(len(labels)), labels])
    assert summary["val_loss"] == pytest.approx(losses.mean(), rel=1e-4)


def test_predictions_in_hdf5_lie_as_their_files_do():
    dn.train(UNET | {"data": {"path": "d"}, "loss": "cross_entropy"})
    volume = nibabel.load("d/val/imagesTr/0.nii")
    volume.as_reoriented([[1, -1], [0, 1], [2, 1]]).to_filename("turned.nii")
    predict(open_model("run"), [volume.get_filename(), "turned.nii"], Form(Path("out.h5")))
    with h5py.File("out.h5") as file:
        for name in ("probabilities", "masks"):
            plain, turned = (file[name][row][()] for row in "01")
            np.testing.assert_allclose(turned, plain[::-1].swapaxes(0, 1), atol=1e-6)


def test_a_named_label_is_left_out_beside_unlabelled_places_and_padding():
    data = {"path": "d", "patch": [4, 8, 2]}
    dn.train(UNET | {"data": data, "loss": {"name": "dice_cross_entropy", "ignore_label": 1}})
    assert assess("run").per_class["support"] == [(MASKS == 0).sum(), 0, (MASKS == 2).sum()]
    assert not probabilities("d/val/imagesTr")[..., 1].any()


def test_the_padding_of_a_patch_is_no_class():
    np.savez("a.npz", x=MASKS[..., None], y=MASKS % 2)
    data = {"path": "a.npz", "channels": "last", "patch": [4, 8, 2]}
    experiment = prepare(UNET | {"data": data}, ())
    inputs, labels = np.zeros((4, 8, 2, 1), np.uint8), np.zeros((4, 8, 2), np.uint8)
    experiment.train_loader()._fills(0)[0].read(inputs, labels)
    assert (labels[:, :6] < 2).all()
    assert (labels[:, 6:] == 2).all()


def test_a_label_that_the_data_lacks_leaves_nothing_out():
    pairs = [(RANDOM.normal(size=3), 1 + row % 3) for row in range(24)]
    settings = SETTINGS | {"model": "mlp", "loss": {"ignore_label": 0}}
    assert dn.train(settings, data=(pairs[:12], pairs[12:])).summary["val_samples"] == 12
