"""A run knows what it was trained on: in `eval`, on a resume, and on every rank."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import distnet as dn
from distnet.data.files import identity
from distnet.data.history import History
from distnet.formats.checkpoint import read_checkpoint
from distnet.formats.safetensors import read_description
from distnet.inference.scoring import assess
from distnet.training.experiment import prepare

pytestmark = pytest.mark.forks

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(80, 3)).astype(np.float32), np.arange(80) % 2
PIXELS = RANDOM.integers(256, size=(20, 4, 4), dtype=np.uint8)
JOB = {"model": {"name": "mlp", "hidden": [2]}, "device": "cpu", "out": "run"}
UNET = "model={name: unet, widths: [2]}"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(steps, *overrides, path="data.npz", **options):
    job = JOB | {"data": {"path": path, "val": 0.2}, "train": {"steps": steps, "batch_size": 8}}
    return dn.train(job, overrides, **options).summary


def samples_scored(*overrides, model="run"):
    return assess(model, ["device=cpu", *overrides]).scores["val_samples"]


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def save_masks(folder):
    for row, pixels in enumerate(PIXELS):
        save_image(f"{folder}/images/{row}.png", pixels)
        save_image(f"{folder}/masks/{row}.png", pixels // 128)


def test_eval_scores_no_sample_that_any_job_has_trained_on():
    np.savez("data.npz", x=X[:40], y=Y[:40])
    loss = train(2)["val_loss"]
    np.savez("data.npz", x=X[59::-1], y=Y[59::-1])
    assert assess("run", ["device=cpu"]).scores["val_loss"] == pytest.approx(loss)
    assert samples_scored("data.val=1") == 60

    with pytest.raises(dn.Refused, match=r"data's samples: 32 with .* -> 48 with"):
        train(4)
    assert train(4, accept_changes=True)["val_samples"] == 12
    np.savez("data.npz", x=X[40:], y=Y[40:])
    train(6, accept_changes=True)
    # The first 40 have left the run's data, but it has trained on 32 of them.
    np.savez("first.npz", x=X[:40], y=Y[:40])
    assert samples_scored("data.path=first.npz", model="run/model.safetensors") == 8


def test_a_resumed_run_keeps_its_preprocessing_and_the_order_of_its_classes():
    for row, pixels in enumerate(PIXELS):
        save_image(f"photos/{['ant', 'bee'][row % 2]}/{row}.png", pixels)
    train(1, path="photos")
    first = read_description("run/model.safetensors")
    save_image("photos/ant/large.png", np.zeros((9, 9, 3), np.uint8))
    train(2, path="photos", accept_changes=True)
    later = read_description("run/model.safetensors")
    assert all(later[key] == first[key] for key in ("shape", "mean", "std", "recipe"))

    shutil.move("photos/ant", "photos/wasp")
    with pytest.raises(dn.Refused, match=r"(?s)the label 'wasp'.*data\.classes"):
        train(3, path="photos", accept_changes=True)
    train(
        3,
        "data.classes=[wasp, bee]",
        "data.size=4",
        "data.channels=1",
        path="photos",
        accept_changes=True,
    )
    assert read_description("run/model.safetensors")["class_names"] == ["wasp", "bee"]


@pytest.mark.parametrize(("folder", "aspect"), [("images", "inputs"), ("masks", "masks")])
def test_one_replaced_file_is_noticed_and_a_copy_is_no_change(folder, aspect):
    save_masks("data")
    train(1, UNET, path="data")
    shutil.copytree("data", "copy")
    train(1, UNET, path="copy")
    save_image(f"data/{folder}/7.png", 1 - PIXELS[7] // 128)
    with pytest.raises(dn.Refused, match=f"data's {aspect}: "):
        train(2, UNET, path="data")


def test_ranks_whose_copies_differ_in_one_mask_are_refused(run_ranks):
    save_masks("near")
    save_masks("far")
    save_image("far/masks/7.png", 1 - PIXELS[7] // 128)
    program = (
        "import sys, distnet as dn; from distnet.cli import main; "
        "sys.argv.append('data.path=' + ['near', 'far'][dn.comm.announced_rank()]); main()"
    )
    Path("job.yaml").write_text("{model: unet, data: {path: near}, train: {batch_size: 8}}")
    errors = run_ranks(2, "-c", program, "train", "job.yaml", UNET, "device=cpu", code=2).stderr
    assert "the fingerprint of the data's masks is" in errors


def test_data_that_is_known_only_by_position_may_not_change(monkeypatch):
    monkeypatch.setattr(identity, "MAX_HASHED_BYTES", 0)
    np.savez("data.npz", x=X, y=Y)
    train(1)
    assert (train(2)["steps"], samples_scored()) == (2, 16)
    np.savez("data.npz", x=np.roll(X, 2, axis=0), y=Y)
    for attempt in samples_scored, lambda: train(3, accept_changes=True):
        with pytest.raises(dn.Refused, match="only by their positions"):
            attempt()
    np.savez("other.npz", x=X + 1, y=Y)
    assert train(3, "data.val=other.npz", accept_changes=True)["val_samples"] == 80


@pytest.fixture
def first_release():
    """A finished run of two steps by the first release, and its data."""
    rows = np.arange(40)
    np.savez("data.npz", x=(rows[:, None] * [1, 7, 13] % 41).astype(np.float32), y=rows % 2)
    shutil.copytree(Path(__file__).with_name("version-1"), "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("/tmp/example", str(Path.cwd())))


@pytest.mark.usefixtures("first_release")
def test_a_run_of_the_first_release_keeps_its_split(monkeypatch):
    shutil.copy("data.npz", "copy.npz")
    for overrides in [], ["data.path=copy.npz"]:
        scores = assess("run", ["device=cpu", *overrides]).scores
        assert (scores["val_samples"], scores["val_loss"]) == (8, pytest.approx(0.78741742))

    held_out = []

    def spy(*arguments):
        experiment = prepare(*arguments)
        held_out.append([experiment.data.dataset.val.inputs.read(row)[0] for row in range(8)])
        return experiment

    monkeypatch.setattr("distnet.training.job.prepare", spy)
    Path("run/model.safetensors").unlink()
    train(3)
    train(4)
    assert held_out == [[2, 4, 6, 27, 31, 32, 33, 37]] * 2
    details = read_checkpoint(Path("run/checkpoints/step-00000004.h5")).details
    assert details["description"]["recipe"]["version"] == 1


@pytest.mark.usefixtures("first_release")
def test_a_run_of_the_first_release_refuses_changed_data():
    np.savez("data.npz", x=X[:41], y=Y[:41])
    for attempt in samples_scored, lambda: train(3, accept_changes=True):
        with pytest.raises(dn.Refused, match="only by their positions"):
            attempt()


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_a_known_data_set_reads_files_by_the_rules_of_its_run(version):
    config = {"model": "mlp", "data": {"name": "synthetic", "shape": [3], "classes": 2}}
    known = prepare(config, ["device=cpu"], None, History(version)).data.dataset.description
    assert (known.recipe, known.label_values) == ({"version": version}, ("0", "1"))


class Flipping:
    """Each read inverts a sample and its mask, or does not. The mask follows from the input."""

    def __init__(self):
        self.reads, self.random = 0, np.random.default_rng(0)

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, row):
        self.reads += 1
        pixels = PIXELS[row] if self.random.random() < 0.5 else ~PIXELS[row]
        return pixels[..., None], pixels // 128


def test_a_python_data_set_is_read_in_every_epoch_and_its_masks_follow_its_inputs():
    def fit(epochs, pairs):
        job = JOB | {"train": {"epochs": epochs, "batch_size": 6, "eval_every": None}}
        settings = [UNET, "optimizer={name: adam, lr: 0.05}", "schedule=constant", "data.workers=2"]
        return dn.train(job, settings, data=pairs).summary

    later = Flipping()
    fit(1, Flipping())
    # Random samples are no change to the data.
    assert fit(31, later)["val_dice"] > 0.8
    assert later.reads > 30 * 18


def test_labels_that_are_random_are_refused():
    class Mixing(Flipping):
        def __getitem__(self, row):
            return X[row], self.random.integers(2)

    with pytest.raises(dn.Refused, match="another label each time"):
        dn.train(JOB, data=Mixing())
