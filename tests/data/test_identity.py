"""No sample that a run has trained on is validated on, whatever happens to the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from distnet.data.files import from_files, from_objects, identity
from distnet.data.files.hashing import hash_column, hash_files, hash_samples, hash_texts
from distnet.data.files.packing import write_pack
from distnet.data.history import History, SplitRecord
from distnet.data.samples import ArraySamples, as_samples
from distnet.errors import Refused

PIXELS = np.random.default_rng(0).integers(0, 256, (400, 5, 5, 1), np.uint8)
# A sample's number can be read off its first two values.
PIXELS[:, 0, :2, 0] = np.stack(np.divmod(np.arange(len(PIXELS)), 200), axis=1)


def save_arrays(name, samples):
    numbers, labels = np.array(samples).T
    np.savez(f"{name}.npz", x=PIXELS[numbers], y=labels)
    return {"path": f"{name}.npz"}


def save_table(name, samples):
    lines = [",".join(["row", *(f"p{n}" for n in range(25)), "label"])]
    for row, (number, label) in enumerate(samples):
        lines.append(",".join(map(str, [row, *(PIXELS[number].ravel() + 0.5), "abc"[label]])))
    Path(f"{name}.csv").write_text("\n".join(lines))
    return {"path": f"{name}.csv"}


def save_photos(name, samples, by_number=False):
    shutil.rmtree(name, ignore_errors=True)
    for row, (number, label) in enumerate(samples):
        Path(name, "abc"[label]).mkdir(parents=True, exist_ok=True)
        path = Path(name, "abc"[label], f"{number if by_number else row}.png")
        Image.fromarray(PIXELS[number, ..., 0]).save(path)
    return {"path": name}


def numbers_in(split):
    inputs = as_samples(split.inputs)
    firsts = [inputs.read(row).ravel()[-25:][:2].astype(int) for row in range(len(inputs))]
    return [200 * high + low for high, low in firsts]


def history_of(data, **options):
    """What a later job finds stored."""
    record = SplitRecord.from_json(json.loads(json.dumps(data.record.as_json)))
    return History(record=record, preprocessing=data.description, **options)


def labelled(numbers):
    return [(number, number % 3) for number in numbers]


KINDS = pytest.mark.parametrize("save", [save_arrays, save_table, save_photos])


@KINDS
def test_samples_keep_their_sides_while_the_files_change(here, save):
    random, samples = np.random.default_rng(0), labelled(range(60))
    data = from_files(**save("data", samples), val=0.2)
    trained, validated = set(numbers_in(data.train)), set(numbers_in(data.val))
    for first in (60, 120, 180):
        # Some go, some get another label, new ones and copies come, and all are shuffled.
        samples = [(x, (y + (random.random() < 0.1)) % 3) for x, y in samples[5:]]
        samples += labelled(range(first, first + 60)) + samples[:5]
        random.shuffle(samples)
        keys = save("data", samples)
        scored = from_files(data.description, 2, history_of(data), **keys, val=0.2)
        assert set(numbers_in(scored.val)) == validated & {x for x, _ in samples}

        data = from_files(None, 2, history_of(data), **keys, val=0.2)
        trained |= set(numbers_in(data.train))
        assert set(numbers_in(scored.val)) <= set(numbers_in(data.val))
        validated |= set(numbers_in(data.val))
        assert not trained & validated
        assert len(data.train) + len(data.val) == len(samples)
        shares = np.bincount(data.val.labels) / np.bincount([label for _, label in samples])
        # While trained rows are missing, new ones may be their edits, and so fill no share.
        assert shares.max() < 0.28 and (save is save_table or shares.min() > 0.12)
    again = from_files(None, 2, history_of(data), **keys, val=0.2)
    assert numbers_in(again.val) == numbers_in(data.val)


@pytest.mark.parametrize("save", [save_arrays, save_table])
def test_a_new_run_holds_out_the_same_samples_in_any_order(here, save):
    samples = labelled(range(90))
    forward, backward = from_files(**save("a", samples)), from_files(**save("b", samples[::-1]))
    assert set(numbers_in(forward.val)) == set(numbers_in(backward.val))


@KINDS
def test_copies_stay_on_one_side(here, save):
    data = from_files(**save("data", labelled(range(60)) * 2), val=0.2)
    assert len(data.val) == 24
    assert not set(numbers_in(data.train)) & set(numbers_in(data.val))


@KINDS
def test_training_samples_are_left_out_of_other_files(here, save):
    keys, other = save("data", labelled(range(60))), save("other", labelled(range(80, 50, -1)))
    data = from_files(**keys, val=other["path"])
    assert sorted(numbers_in(data.val)) == list(range(60, 81))
    assert "9 of 30 validation samples" in data.notes[0]
    scored = from_files(data.description, 2, history_of(data, is_own_data=False), **other, val=1)
    assert sorted(numbers_in(scored.val)) == list(range(60, 81))

    with pytest.raises(Refused, match="Every validation sample"):
        from_files(**keys, val=save("part", labelled(range(20, 50)))["path"])
    with pytest.raises(Refused, match=r"in both data\.path and data\.val"):
        from_files(**keys, val=keys["path"])


@KINDS
def test_a_packed_file_knows_its_samples_as_the_originals_do(here, save):
    keys = save("data", labelled(range(60)))
    first = from_files(**keys, val=0.1)
    write_pack(from_files(**keys, val=0.5), here / "packed.h5", 1, lambda _: None)
    data = from_files(None, 2, History(record=first.record), path="packed.h5")
    assert set(numbers_in(data.val)) == set(numbers_in(first.val))


def test_an_edited_sample_does_not_become_a_validation_sample(here):
    first = from_files(**save_photos("data", labelled(range(60))))
    held_out = numbers_in(first.val)
    for path in Path("data").rglob("*.png"):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    assert numbers_in(from_files(None, 2, history_of(first), path="data").val) == held_out

    first = from_files(**save_arrays("data", labelled(range(60))))
    held_out = numbers_in(first.val)
    edited = PIXELS[:60] + np.float32(0.25)
    np.savez("data.npz", x=edited[::-1], y=np.arange(60)[::-1] % 3)
    with pytest.raises(Refused, match="Too few samples are left that the run has not trained on"):
        from_files(None, 2, history_of(first), path="data.npz")
    edited[held_out[1:]] = PIXELS[held_out[1:]]
    np.savez("data.npz", x=edited[::-1], y=np.arange(60)[::-1] % 3)
    data = from_files(None, 2, history_of(first), path="data.npz")
    assert set(numbers_in(data.val)) == set(held_out[1:])


def test_files_too_many_to_read_are_known_by_their_names(here, monkeypatch):
    monkeypatch.setattr(identity, "MAX_HASHED_FILES", 10)
    first = from_files(**save_photos("data", labelled(range(60)), by_number=True))
    trained = set(numbers_in(first.train))
    moved = [(number, (number + 1) % 3) for number in range(90)]
    data = from_files(None, 2, history_of(first), **save_photos("data", moved, by_number=True))
    assert data.record.method == "name"
    assert len(data.val) == 9
    assert not trained & set(numbers_in(data.val))
    # These are other photos, of which each has a training photo's name.
    other = save_photos("other", labelled(range(102, 162)))
    assert len(from_files(**save_photos("data", labelled(range(60))), val=other["path"]).val) == 60


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.lists(st.integers(0, 399), unique=True, max_size=60), min_size=2, max_size=3))
def test_a_group_that_was_trained_on_is_never_validated_on(tmp_path_factory, jobs):
    path, history, trained = tmp_path_factory.mktemp("groups") / "data.npz", None, set()
    for job, some in enumerate(jobs):
        # Each job has groups of its own, so that it has something to hold out.
        numbers = np.array([*some, *range(300 + 25 * job, 325 + 25 * job)])
        numbers = numbers[(numbers < 300) | (np.arange(len(numbers)) >= len(some))]
        np.savez(path, x=PIXELS[numbers], y=numbers % 2, patient=numbers // 5)
        data = from_files(None, 2, history, path=str(path), groups="patient", val=0.3)
        trained |= {number // 5 for number in numbers_in(data.train)}
        assert not trained & {number // 5 for number in numbers_in(data.val)}
        assert set(data.train.labels) == {0, 1}
        history = history_of(data)


def test_a_copy_in_another_group_takes_that_group_along(here):
    numbers = np.array([*range(100), *range(0, 100, 10)])
    patients = np.array([*np.arange(100) // 5, *range(1, 20, 2)])
    np.savez("data.npz", x=PIXELS[numbers], y=numbers % 2, patient=patients)
    data = from_files(path="data.npz", groups="patient", val=0.3)
    assert len(data.val) == 33
    assert len({number // 10 for number in numbers_in(data.val)}) == 3


def test_rows_that_are_equal_by_chance_are_different_samples(here):
    random = np.random.default_rng(0)
    for name, count in {"data": 400, "other": 100}.items():
        rows = [f"s{a},t{b},{'ab'[c % 2]}" for a, b, c in random.integers(0, 4, (count, 3))]
        Path(f"{name}.csv").write_text("\n".join(["size,tint,label", *rows]))
    data = from_files(path="data.csv")
    assert len(data.val) == 40
    assert len(np.unique(data.val.inputs.array, axis=0)) > 10
    assert len(from_files(path="data.csv", val="other.csv").val) == 100
    shutil.copy("data.csv", "copy.csv")
    with pytest.raises(Refused, match="Every validation sample"):
        from_files(path="data.csv", val="copy.csv")


def test_a_test_part_validates_only_when_asked_to_or_in_a_run_of_the_first_release(here):
    parts = {"x_train": PIXELS[:60], "x_test": PIXELS[60:80]}
    np.savez("data.npz", **parts, y_train=np.arange(60) % 2, y_test=np.arange(20) % 2)
    data = from_files(path="data.npz")
    assert sorted(numbers_in(data.train) + numbers_in(data.val)) == list(range(60))
    assert "test part is left alone" in data.notes[0]
    for data in from_files(path="data.npz", val="data.npz"), from_files(None, 1, path="data.npz"):
        assert numbers_in(data.val) == list(range(60, 80))


def test_objects_are_known_by_their_content_unless_that_is_random():
    pairs = [(PIXELS[number], number % 2) for number in range(90)]
    first = from_objects(pairs[:60])
    data = from_objects(pairs[::-1], history=history_of(first))
    assert not set(numbers_in(first.train)) & set(numbers_in(data.val))
    assert numbers_in(from_objects(pairs[:60], pairs[50:70]).val) == list(range(60, 70))

    class Noisy(list):
        def __getitem__(self, row):
            return np.random.default_rng().random(4), row % 2

    assert from_objects(Noisy(pairs)).record.method == "position"


def test_the_hashes_never_change(here):
    # Checkpoints and models hold them.
    Path("short.png").write_bytes(b"abc")
    Path("long.png").write_bytes(bytes(range(256)) * 100)
    shutil.copy("long.png", "long.bmp")
    found = [
        *hash_texts(["é"]),
        *hash_column(np.array([0.1, np.nan])),
        *hash_samples(ArraySamples(np.ones((1, 3), np.uint8))),
        *hash_samples(ArraySamples(np.full((1, 300), 0.5, np.float32))),
        *hash_files([["short.png"], ["long.png", "long.bmp"]]),
    ]
    assert [int(value) >> 48 for value in found] == [21443, 24545, 50339, 53085, 846, 60705, 34342]
