"""``distnet init`` prints a config that trains."""

import json

import numpy as np
import pytest
from PIL import Image

from distnet import train
from distnet.config.loading import load_config
from distnet.errors import Refused
from distnet.tools.init.proposal import GUESS, propose
from distnet.tools.inspection import check

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def proposed(here, source, *keys):
    (here / "job.yaml").write_text(propose(source, keys), encoding="utf-8")
    return load_config("job.yaml")


def test_the_config_for_a_table_learns_its_numbers(here, distnet):
    rooms, town = np.arange(200) % 7, np.arange(200) % 2
    rows = [f"{r};{'AB'[t]};{1000 * r + 5000 * t},5" for r, t in zip(rooms, town, strict=True)]
    (here / "houses.csv").write_text("\n".join(["rooms;town;price", *rows]))
    text = distnet("init", "houses.csv").stdout
    assert (
        "  path: houses.csv\n  # A guess, since the files do not say. Check it.\n  labels: price"
        in text
    )
    (here / "job.yaml").write_text(text, encoding="utf-8")
    distnet("train", "job.yaml", "train.epochs=20")
    assert json.loads((here / "runs/job/summary.json").read_text())["val_r2"] > 0.95


def test_what_is_left_out_of_a_table_is_listed_and_each_guess_is_marked(here):
    rows = [
        f"{n};P{n % 10};{n % 7},5;Имя {n};;{'' if n == 3 else int(n % 20 < 2)}" for n in range(60)
    ]
    text = "\n".join(["Визиты", "n;patient_id;dose;name;note;target", *rows])
    (here / "t.csv").write_bytes(text.encode("cp1251"))
    lines = propose("t.csv", ()).splitlines()
    assert {
        "# Left out as a row counter: n.",
        "# Left out as text that seldom repeats: name.",
        "# Left out as empty: note.",
        "# Rows that are skipped since they have no label: 1.",
        "# A guess at the layout: encoding cp1251, separator ';', decimal comma, data from row 3.",
    } <= set(lines)
    guesses = [lines[row + 1] for row, line in enumerate(lines) if GUESS in line]
    assert guesses == ["  labels: target", "  groups: patient_id", "  target: class"]
    assert not proposed(here, "t.csv").data.feeding.balance
    assert GUESS not in propose("t.csv", ["labels=target", "groups=patient_id", "target=class"])


def test_a_guessed_label_is_no_column_of_names_and_is_named_when_it_fails(here):
    rows = [f"{n / 4},{n % 2},guest {n}" for n in range(20)]
    (here / "t.csv").write_text("\n".join(["paid,stayed,name", *rows]))
    assert proposed(here, "t.csv").data.options["labels"] == "stayed"
    (here / "t.csv").write_text("paid,stayed\n" + "1,1\n2,1\n" * 9)
    with pytest.raises(Refused, match=r"only the class 1.* with labels=stayed, which is a guess"):
        propose("t.csv", ())


def test_predictions_carry_the_ids_of_a_table_that_is_read_by_the_given_keys(here, distnet):
    rows = [f"{n + 50},{n % 5},{'ab'[n % 2]}" for n in range(20)]
    (here / "t.csv").write_text("\n".join(["rowid,u,label", *rows]))
    (here / "new.csv").write_text("u:rowid:UserId\n1:007:=A1\n2:1.10:b\n")
    proposed(here, "t.csv")
    train("job.yaml", ["train.steps=1", "device=cpu"])
    printed = distnet("predict", "runs/job", "new.csv", "data.separator=':'").stdout
    ids = [line.split(",")[3:] for line in printed.splitlines()]
    assert ids == [["rowid", "UserId"], ["007", "'=A1"], ["1.10", "b"]]


@pytest.mark.parametrize(
    ("shape", "labels", "model", "patch"),
    [
        ((12,), "class", "mlp", None),
        ((100, 2), "class", "convnet", None),
        ((28, 28), "class", "resnet9", None),
        ((3, 96, 80), "number", "resnet18", None),
        ((8, 8, 8, 1), "class", "convnet", None),
        ((16, 24, 3), "mask", "unet", None),
        ((100, 30, 5, 1), "mask", "unet", (64, 24, 8)),
    ],
)
def test_the_model_suits_the_shape(shape, labels, model, patch, here):
    inputs = RANDOM.integers(256, size=(6, *shape), dtype=np.uint8)
    by_target = {"class": np.arange(6) % 2, "number": np.arange(6) / 7, "mask": inputs[..., 0] % 2}
    np.savez("a.npz", x=inputs, y=by_target[labels])
    config = proposed(here, "a.npz")
    assert (config.model.name, config.data.feeding.patch) == (model, patch)
    check("job.yaml", ["device=cpu"])


def test_photos_get_resized_crops_and_rare_classes_are_drawn_evenly(here):
    for row in range(24):
        path = here / "photos" / ("rare" if row < 3 else "usual") / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300 + row, 260)).save(path)
    data = proposed(here, "photos/").data
    assert [step.name for step in data.augment] == ["resized_crop", "flip"]
    assert data.feeding.balance
    data = proposed(here, "photos", "size=32", "data.balance=false", "augment=[flip]").data
    assert (data.options["size"], data.feeding.balance, len(data.augment)) == (32, False, 1)


@pytest.mark.parametrize("name", ["no", "1e3", "a: #b", "[x]", "it's “ü”", "a\nout: x", "a\u2028b"])
def test_names_stay_text(name, here):
    with (here / f"{name}.csv").open("w", encoding="utf-8") as file:
        file.write(f'a,b,"{name}"\n' + f'1,2,"{name}"\n3,4,other\n' * 5)
    config = proposed(here, f"{name}.csv", "target=class", "ignore=[a]", "inputs=b")
    assert config.data.options["path"] == str(here / f"{name}.csv")
    assert (config.data.build().classes, str(config.out)) == (2, "runs/job")


def test_a_known_name_and_several_paths_are_data_too(here):
    assert proposed(here, "digits").data.name == "digits"
    for name in "ab":
        np.savez(name, x=np.eye(10), y=np.arange(10) % 2)
    assert len(proposed(here, "a.npz", "b.npz", "val=0.5").data.build().val) == 10
