"""HDF5 and NumPy files, in the forms that people save them in."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from distnet.data import SOURCES
from distnet.data.files import from_files, read_inputs
from distnet.data.files.arrays import open_files
from distnet.data.files.statistics import given_statistic
from distnet.data.samples import BadSample
from distnet.errors import Refused

X = np.random.default_rng(0).integers(256, size=(30, 6, 7, 3), dtype=np.uint8)
Y = np.arange(30) % 3
MASKS = X[..., 0] % 3

pytestmark = pytest.mark.usefixtures("here")


def hdf5(path="a.h5", options=None, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options or {})
    return path


def gzipped(path="a.h5", **arrays):
    return hdf5(path, {"compression": "gzip"}, **arrays)


def npz(path="a.npz", **arrays):
    np.savez(path, **arrays)
    return path


def zipped(path="a.npz", **arrays):
    np.savez_compressed(path, **arrays)
    return path


def rows_of(split):
    places = [split.inputs.place(row) for row in range(len(split))]
    return [int(place.rpartition("[")[2][:-1]) for place in places]


@pytest.fixture
def clean(contents):
    return contents(from_files(path=npz("clean.npz", x=X, y=Y)))


def test_samples_keep_their_labels_and_statistics_come_from_training(stacked):
    data = from_files(path=hdf5(images=X, labels=Y), val=0.2)
    train, val = rows_of(data.train), rows_of(data.val)
    assert sorted(train + val) == list(range(30))
    assert np.bincount(data.val.labels).tolist() == [2, 2, 2]
    np.testing.assert_array_equal(stacked(data.train.inputs), X[train])
    np.testing.assert_array_equal(data.train.labels, Y[train])
    np.testing.assert_allclose(data.mean, X[train].mean(axis=(0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(data.std, X[train].std(axis=(0, 1, 2)), rtol=1e-6)


@pytest.mark.parametrize("save", [hdf5, gzipped, npz, zipped])
@pytest.mark.parametrize(
    "inputs",
    [X, X.transpose(0, 3, 1, 2), X.astype(">f4"), X.astype("<f4"), X.astype(">i2"), X.copy("F")],
    ids=["plain", "channels first", "big-endian", "floats", "shorts", "Fortran order"],
)
def test_the_form_of_the_inputs_makes_no_difference(save, inputs, clean, contents):
    data = from_files(path=save(x=inputs, y=Y))
    assert contents(data) == clean
    window = slice(1, 4), slice(2, 7)
    assert data.val.inputs.read(1, window).tolist() == data.val.inputs.read(1)[window].tolist()


@pytest.mark.parametrize("save", [hdf5, npz])
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.eye(3)[Y], "012"),
        (Y.astype(">f8"), "012"),
        (Y[:, None], "012"),
        (Y[None], "012"),
        (Y.reshape(-1, 1, 1, 1), "012"),
        (Y + 1, "123"),
        (np.array([b"a", b"b", b"c"])[Y], "abc"),
        (np.array([b"0.0", b"1", b" 2"])[Y], "012"),
    ],
)
def test_the_form_of_the_labels_makes_no_difference(save, labels, names, clean, contents):
    data = from_files(path=save(x=X, y=labels))
    assert (contents(data), data.class_names) == (clean, tuple(names))


def test_grey_images_need_no_channel_axis(contents):
    forms = X[..., :1], X[..., 0], X[:, None, :, :, 0]
    first, *others = (contents(from_files(path=npz(x=form, y=Y))) for form in forms)
    assert others == [first, first]


def test_an_unclear_channel_axis_names_the_key_that_settles_it():
    path = npz(x=np.zeros((30, 5, 6, 7)), y=Y)
    with pytest.raises(Refused, match=r"\(5, 6, 7\).*data.channels to first, last or absent"):
        from_files(path=path)
    shapes = [from_files(path=path, channels=way).shape for way in ("first", "last", "absent")]
    assert shapes == [(6, 7, 5), (5, 6, 7), (5, 6, 7, 1)]


def test_a_key_of_another_kind_of_data_is_refused():
    with pytest.raises(Refused, match=r"data.size has no meaning for arrays"):
        from_files(path=npz(x=X, y=Y), size=4)


def test_a_label_for_each_step_of_a_sequence_needs_the_target():
    path = npz(x=X[:, 0], y=MASKS[:, 0])
    with pytest.raises(Refused, match=r"Set data.target to mask"):
        from_files(path=path)
    assert from_files(path=path, target="mask").val.labels.shape == (7,)


def test_many_files_a_pattern_a_folder_and_a_caffe_list_are_one_data_set(here, clean, contents):
    (here / "data").mkdir()
    paths = [f"data/part{number}.h5" for number in (1, 2, 10)]
    for path, rows in zip(paths, np.split(np.arange(30), [7, 20]), strict=True):
        hdf5(path, data=X[rows], label=Y[rows])
    (here / "data/list.txt").write_text("\ufeff" + "\r\n\r\n".join(paths).replace("/", "\\"))
    for path in (paths, "data/*.h5", "data", f"{here}/data/list.txt", "data/list.txt"):
        assert contents(from_files(path=path)) == clean
    (here / "data/part2.h5").unlink()
    with pytest.raises(Refused, match=r"list.txt row 3 names .*part2.h5, which does not exist"):
        from_files(path=f"{here}/data/list.txt")


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "train/images train/labels val/images val/labels",
        "x y x_test y_test",
        "trainX trainY validX validY",
        "train_set_x train_set_y test_set_x test_set_y",
    ],
)
def test_the_files_own_parts_are_kept(names, contents):
    arrays = X[:24], Y[:24], X[24:], Y[24:]
    path = hdf5(**dict(zip(names.split(), arrays, strict=True)))
    # A test part has to be asked for.
    data = from_files(path=path, val=path if "test" in names else None)
    assert contents(data) == [array.tolist() for array in arrays]


def test_parts_may_be_npy_files_or_a_second_path(here, contents):
    arrays = {"x_train": X[:24], "y_train": Y[:24], "x_val": X[24:], "y_val": Y[24:]}
    for name, array in arrays.items():
        np.save(name, array)
    expected = [array.tolist() for array in arrays.values()]
    assert contents(from_files(path=str(here))) == expected
    second = hdf5(data=X[24:].transpose(0, 3, 1, 2), label=Y[24:])
    assert contents(from_files(path=npz(x=X[:24], y=Y[:24]), val=second)) == expected


def test_keys_name_the_arrays_and_groups_stay_together():
    patients = np.arange(30) // 3
    path = hdf5(scan=X, contrast=X, grade=Y, patient=patients)
    with pytest.raises(Refused, match=r"Set data.inputs to one of: contrast \(30, 6, 7, 3\)"):
        from_files(path=path)
    data = from_files(path=path, inputs="scan", labels="grade", groups="patient", val=0.3)
    assert len(data.val) == 9
    assert not set(patients[rows_of(data.val)]) & set(patients[rows_of(data.train)])


def test_classes_get_their_names_from_the_file_or_the_key():
    path = hdf5(x=X, y=Y + 1, class_names=["z", "y", "x"])
    data = from_files(path=path)
    assert data.class_names == ("z", "y", "x")
    assert from_files(data.description, path=path, val=1.0).val.labels.tolist() == Y.tolist()
    assert from_files(path=path, classes={3: "c", 2: "b", 1: "a"}).class_names == ("c", "b", "a")


@pytest.mark.parametrize(
    ("labels", "target", "dtype"),
    [
        (X[:, 0, :2, 0] > 99, "multilabel", np.uint8),
        (X[:, 0, :2, 0] / 7, "number", np.float32),
        (np.arange(30)[:, None] * 1000, "number", np.float32),
    ],
)
def test_the_labels_decide_the_target(labels, target, dtype):
    data = from_files(path=npz(x=X, y=labels))
    expected = labels[rows_of(data.train)].astype(dtype)
    assert data.description.target == target
    np.testing.assert_array_equal(data.train.labels, expected, strict=True)
    if target == "number":
        np.testing.assert_allclose(data.description.target_mean, expected.mean(axis=0), rtol=1e-6)
        np.testing.assert_allclose(data.description.target_std, expected.std(axis=0), rtol=1e-5)


def test_whole_numbers_that_may_be_classes_or_amounts_need_the_key():
    path = npz(x=np.zeros((200, 2)), y=np.arange(200) % 40 * 5)
    with pytest.raises(Refused, match=r"Set data.target to class or number"):
        from_files(path=path)
    assert from_files(path=path, target="class").classes == 40


@pytest.mark.parametrize(
    "masks",
    [
        MASKS,
        MASKS[:, None],
        MASKS[..., None],
        np.eye(3)[MASKS],
        MASKS.astype(">f4"),
        MASKS * 127,
        MASKS + 1,
    ],
)
@pytest.mark.parametrize("inputs", [X, X.transpose(0, 3, 1, 2)])
def test_the_form_of_masks_makes_no_difference(inputs, masks, stacked):
    data = from_files(path=hdf5(image=inputs, mask=masks))
    assert (data.description.target, data.classes, data.shape) == ("mask", 3, (6, 7, 3))
    np.testing.assert_array_equal(stacked(data.val.labels), MASKS[rows_of(data.val)], strict=True)


@pytest.mark.parametrize("pattern", ["case{row}/{role}", "{role}/case{row}", None])
def test_volumes_of_differing_sizes_are_a_file_or_a_group_each(pattern):
    volumes = [np.random.default_rng(0).random((5, 6 + row, 7)) for row in range(4)]
    cases = [{"image": volume, "label": volume > 0.5} for volume in volumes]
    if pattern is None:
        path = [hdf5(f"{row}.h5", **case) for row, case in enumerate(cases)]
    else:
        named = [(row, *item) for row, case in enumerate(cases) for item in case.items()]
        path = hdf5(**{pattern.format(row=row, role=role): array for row, role, array in named})
    data = from_files(path=path)
    assert (data.shape, len(data.train), len(data.val)) == ((5, 0, 7, 1), 3, 1)
    box = slice(1, 3), slice(2, 6), slice(0, 5)
    volume = volumes[data.val.inputs.shape_of(0)[1] - 6][box]
    np.testing.assert_allclose(data.val.inputs.read(0, box)[..., 0], volume, rtol=1e-6)
    np.testing.assert_array_equal(data.val.labels.read(0, box), volume > 0.5)
    assert len(read_inputs(path if pattern is None else [path], data.description)) == 4


def test_files_that_may_be_volumes_or_stacks_of_images_need_the_key():
    paths = [hdf5(f"{row}.h5", image=X[..., 0], label=MASKS) for row in range(3)]
    with pytest.raises(Refused, match=r"Set data.per_file"):
        from_files(path=paths)
    assert from_files(path=paths, per_file=True).shape == (30, 6, 7, 1)
    assert from_files(path=paths, per_file=False).shape == (6, 7, 1)


def changed(array, row, value):
    array = array.astype(float)
    array.reshape(len(array), -1)[row, 0] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": changed(X, 7, np.nan), "y": Y}, r"a.h5\[7\] holds nan"),
        ({"x": changed(X, 7, 1e300), "y": Y}, r"a.h5\[7\] holds 1e\+300"),
        ({"x": X, "y": changed(Y, 8, np.inf)}, r"a.h5\[8\]: the label is missing or not finite"),
        ({"x": X, "y": Y[:29]}, r"a.h5 has 30 inputs, but its labels, y, have shape \(29,\)"),
        ({"x": X, "y": MASKS[:29]}, r"masks in y, of shape \(29, 6, 7\), do not fit"),
        ({"x": X, "y": changed(MASKS, 9, 0.5)}, r"a.h5\[9\]: a mask holds whole numbers, not 0.5"),
        ({"x": X, "y": 0 * Y}, "only the class 0"),
        ({"x": X}, "Set data.labels"),
        ({"x": X[:0], "y": Y[:0]}, "has 0 samples"),
        ({"x": X * 1j, "y": Y}, "should hold real numbers"),
        (
            {"x_train": X, "y_train": Y, "x_val": X[:3] // 2, "y_val": [0, 5, 1]},
            r"a.h5:x_val\[1\] has the label '5', which training does not have",
        ),
        (
            {"x_train": X, "y_train": Y, "x_val": X[:, 1:], "y_val": Y},
            r"x_val\[0\] has shape \(5, 7, 3\), but .* \(6, 7, 3\)",
        ),
    ],
)
def test_bad_arrays_are_refused_with_their_file_and_row(arrays, message, contents):
    with pytest.raises(Refused, match=message):
        contents(from_files(path=hdf5(**arrays)))


def test_damaged_and_pickled_files_are_refused(here):
    for name in (hdf5(x=X, y=Y), npz(x=X, y=Y)):
        (here / name).write_bytes((here / name).read_bytes()[:3000])
        with pytest.raises(Refused, match=f"Cannot read {name}"):
            from_files(path=name)
    with pytest.raises(Refused, match="pickled"):
        from_files(path=npz(x=X, y=Y.astype(object)))


def test_a_file_that_is_cut_short_during_training_is_a_bad_sample(here):
    inputs = from_files(path=npz(y=Y, x=X)).train.inputs
    with (here / "a.npz").open("r+b") as file:
        file.truncate(1000)
    with pytest.raises(BadSample, match=r"a.npz\[29\]: the file is cut short"):
        inputs.read_run([len(inputs) - 1], np.empty((1, *inputs.shape), np.uint8))


def test_compressed_arrays_past_the_limit_are_refused_unread(monkeypatch):
    monkeypatch.setattr(open_files, "MAX_LOADED_BYTES", X.nbytes)
    monkeypatch.setattr(open_files.OpenFileCache, "read", None)
    with pytest.raises(Refused, match=r"over the limit.*numpy.savez"):
        from_files(path=zipped(x=X, y=Y))


def test_chunks_that_span_samples_are_read_lazily_past_the_limit(
    monkeypatch, clean, contents, caplog
):
    monkeypatch.setattr(open_files, "MAX_LOADED_BYTES", 0)
    assert contents(from_files(path=gzipped(x=X, y=Y))) == clean
    assert "a.h5 has chunks that span many samples" in caplog.text


@pytest.mark.parametrize(("trained", "given"), [(X, X / 255), (X / 255, X)])
def test_pixels_on_another_scale_than_the_models_are_refused(trained, given):
    known = from_files(path=npz(x=trained, y=Y)).description
    with pytest.raises(Refused, match=r"b.npz\[0\] has values up to .* was trained on"):
        read_inputs([npz("b.npz", x=given)], known)


def test_threads_read_more_files_than_stay_open(monkeypatch):
    monkeypatch.setattr(open_files, "OPEN_FILES", 2)
    saves = enumerate([hdf5, gzipped] * 5)
    paths = [save(f"{n}.h5", x=X[3 * n : 3 * n + 3], y=Y[:3]) for n, save in saves]
    known = from_files(path=paths).description
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    samples = read_inputs(paths, known)
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before + 4
    rows = np.random.default_rng(0).integers(30, size=600)
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(samples.read, rows)), X[rows])


def test_a_model_without_a_recipe_takes_arrays_in_any_layout(stacked):
    digits = SOURCES["digits"]()
    images, known = digits.val.inputs[:5], digits.description
    np.save("one.npy", images[0, ..., 0])
    paths = [npz(anything=images[..., 0]), hdf5(data=images.transpose(0, 3, 1, 2)), "one.npy"]
    samples = read_inputs(paths, known)
    np.testing.assert_array_equal(stacked(samples), [*images, *images, images[0]])
    assert [samples.place(row) for row in (0, 6, 10)] == ["a.npz[0]", "a.h5[1]", "one.npy"]
    with pytest.raises(Refused, match=r"b.npz.* the model's inputs have \(8, 8, 1\)"):
        read_inputs([npz("b.npz", x=X)], known)


def test_images_are_scaled_as_the_arrays_that_a_model_was_trained_on(save_image):
    save_image("new.png", X[0])
    known = from_files(path=npz(x=X / 255, y=Y)).description
    np.testing.assert_allclose(read_inputs(["new.png"], known).read(0), X[0] / 255, rtol=1e-6)
    with pytest.raises(Refused, match="not trained on pictures"):
        read_inputs(["new.png"], from_files(path=npz(x=X - 128.0, y=Y)).description)


def test_a_mean_is_a_number_one_for_each_channel_or_a_whole_sample():
    np.save("mean.npy", X[:1].transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(given_statistic("mean", "mean.npy", (6, 7, 3)), X[0])
    assert given_statistic("mean", 2, (6, 7, 3)).tolist() == [2, 2, 2]
    assert given_statistic("std", [1, 2, 3], (6, 7, 3)).tolist() == [1, 2, 3]
    with pytest.raises(Refused, match=r"mean.npy \(data.mean\) has shape \(1, 3, 6, 7\)"):
        given_statistic("mean", "mean.npy", (7, 7, 3))
    with pytest.raises(Refused, match="above 0"):
        given_statistic("std", 0, (6, 7, 3))
