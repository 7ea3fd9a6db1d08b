"""NIfTI volumes and their masks."""

import itertools
import json
import shutil

import numpy as np
import pytest

from distnet.data.files import from_files, mask_file, read_inputs
from distnet.errors import Refused

nibabel = pytest.importorskip("nibabel")

AFFINE = np.array([[0, -2, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 1], [0, 0, 0, 1]])
VOLUMES = [np.random.default_rng(n).integers(-99, 99, (5, 6 + n, 7, 2), np.int16) for n in range(4)]
BOX = slice(1, 4), slice(2, 5), slice(3, 7)


@pytest.fixture
def save(here):
    def write(name, values, affine=AFFINE, form=nibabel.Nifti1Image):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        form(values, affine).to_filename(here / name)

    return write


@pytest.fixture(params=["decathlon", "nnU-Net"])
def task(request, save, here):
    for row, volume in enumerate(VOLUMES):
        save(f"task/labelsTr/case_{row}.nii.gz", (volume[..., 0] > 0).astype(np.float32))
        if request.param == "decathlon":
            save(f"task/imagesTr/case_{row}.nii", volume)
            labels = {"0": "background", "1": "liver"}
        else:
            save(f"task/imagesTr/case_{row}_0000.nii.gz", volume[..., 0])
            save(f"task/imagesTr/case_{row}_0001.nii.gz", volume[..., 1], form=nibabel.Nifti2Image)
            labels = {"liver": 1, "background": 0}
    save("task/imagesTs/case_9.nii", VOLUMES[0])
    (here / "task/imagesTr/._case_0.nii").write_text("left by macOS")
    (here / "task/dataset.json").write_text(json.dumps({"labels": labels}))
    return "task"


def test_volumes_of_differing_sizes_are_read_box_by_box(task):
    data = from_files(path=task)
    assert (data.shape, data.class_names) == ((5, 0, 7, 2), ("background", "liver"))
    assert (len(data.train), len(data.val)) == (3, 1)
    inputs, masks = data.train.inputs, data.train.labels
    for row in range(3):
        volume = VOLUMES[inputs.shape_of(row)[1] - 6]
        assert masks.shape_of(row) == volume.shape[:3]
        np.testing.assert_array_equal(inputs.read(row), volume.astype(np.float32), strict=True)
        np.testing.assert_array_equal(inputs.read(row, BOX), volume[BOX])
        np.testing.assert_array_equal(masks.read(row, BOX), volume[BOX][..., 0] > 0)
    samples = read_inputs(["task/imagesTr"], data.description)
    assert [samples.shape_of(row) for row in range(len(samples))] == [x.shape for x in VOLUMES]


def test_a_mask_is_saved_with_the_geometry_of_its_volume(here):
    volume = nibabel.Nifti1Image(VOLUMES[0] / 7, AFFINE, dtype=np.int16)
    volume.set_qform(np.diag([1.5, 2, 3, 1]), "scanner")
    volume.header.set_xyzt_units("mm")
    volume.to_filename("in.nii")
    mask = (VOLUMES[0][..., 0] > 0).astype(np.uint8)
    (here / "out.nii.gz").write_bytes(mask_file(mask, "in.nii", "out.nii.gz"))
    saved = nibabel.load("out.nii.gz")
    np.testing.assert_array_equal(np.asarray(saved.dataobj), mask, strict=True)
    np.testing.assert_array_equal(saved.affine, AFFINE)
    np.testing.assert_array_equal(saved.get_qform(), np.diag([1.5, 2, 3, 1]))
    assert (saved.header["qform_code"], saved.header.get_xyzt_units()[0]) == (1, "mm")


def test_numbered_volumes_in_class_folders_are_scaled_as_their_headers_say(here):
    values = VOLUMES[0][..., 0] / 7
    for name in ("ill/scan_0000", "ill/scan_0001", "well/scan_0000", "well/scan_0001"):
        (here / name).parent.mkdir(exist_ok=True)
        nibabel.Nifti1Image(values, AFFINE, dtype=">i2").to_filename(f"{name}.nii")
    data = from_files(path=str(here))
    assert (data.shape, data.class_names) == ((5, 6, 7, 1), ("ill", "well"))
    np.testing.assert_allclose(data.val.inputs.read(0)[..., 0], values, atol=1e-3)
    assert len(read_inputs(["ill"], data.description)) == 2


@pytest.mark.parametrize(
    ("values", "affine", "message"),
    [
        (np.zeros((5, 6, 7)), AFFINE, r"case_1.nii.gz has shape \(5, 6, 7\) .* \(5, 7, 7\)"),
        (np.zeros((5, 7, 7)), np.eye(4), r"case_1.nii.gz has shape .* in RAS, but .* in ALS"),
        (np.zeros((5, 7, 7)), AFFINE @ np.diag([1, 1, 2, 1]), r"another grid .* 6.0 voxels apart"),
        (np.zeros((5, 7, 7)), AFFINE + 3 * np.eye(4, k=3), r"another grid .* 1.5 voxels apart"),
        (np.zeros((5, 7, 7, 2)), AFFINE, r"case_1.nii.gz has 2 channels"),
    ],
)
def test_a_mask_on_another_grid_is_refused(values, affine, message, task, save):
    save("task/labelsTr/case_1.nii.gz", values, affine)
    with pytest.raises(Refused, match=message):
        from_files(path=task)


def test_a_damaged_or_non_finite_volume_is_named(task, save, here):
    known = from_files(path=task).description
    save("nan.nii", np.full((5, 6, 7, 2), np.nan))
    (here / "cut.nii").write_bytes((here / "nan.nii").read_bytes()[:900])
    (here / "text.nii.gz").write_text("not a volume")
    for name in ("nan.nii", "cut.nii", "text.nii.gz"):
        with pytest.raises(Refused, match=name):
            read_inputs([name], known).read(0)


ORIENTATIONS = [
    np.stack([order, signs], axis=1)
    for order in itertools.permutations(range(3))
    for signs in itertools.product([1, -1], repeat=3)
]


def test_a_volume_in_any_orientation_is_read_alike_and_its_mask_written_back(task, here):
    known = from_files(path=task).description
    volume, mask = VOLUMES[0], (VOLUMES[0][..., 0] > 0).astype(np.uint8)
    for orientation in ORIENTATIONS:
        turned = nibabel.Nifti1Image(volume, AFFINE).as_reoriented(orientation)
        turned.to_filename("in.nii")
        samples = read_inputs(["in.nii"], known)
        assert samples.shape == volume.shape
        np.testing.assert_array_equal(samples.read(0), volume)
        np.testing.assert_array_equal(samples.read(0, BOX), volume[BOX])
        saved = nibabel.Nifti1Image.from_bytes(mask_file(mask, "in.nii", "out.nii", known))
        np.testing.assert_array_equal(saved.dataobj, turned.dataobj[..., 0] > 0)
        np.testing.assert_array_equal(saved.affine, turned.affine)


@pytest.mark.parametrize("pattern", ["labelsTr/*", "imagesTr/case_1*", "*Tr/case_2*"])
def test_files_that_are_stored_in_another_orientation_change_no_sample(
    pattern, task, here, all_samples
):
    def everything():
        val = all_samples(task)
        return [part.read(row).tolist() for part in (val.inputs, val.labels) for row in range(4)]

    expected = everything()
    for path in (here / task).glob(pattern):
        nibabel.load(path, mmap=False).as_reoriented(ORIENTATIONS[29]).to_filename(path)
    assert everything() == expected


@pytest.mark.parametrize("affine", [None, AFFINE + 0.01 * np.eye(4, k=3)])
def test_a_mask_whose_header_is_silent_or_rounded_lies_as_its_volume_does(
    affine, task, save, all_samples
):
    save("task/labelsTr/case_1.nii.gz", mask := (VOLUMES[1][..., 1] > 0).astype(np.uint8), affine)
    np.testing.assert_array_equal(all_samples(task).labels.read(1), mask)


def test_nnunets_ignore_label_is_no_class(task, save, here, all_samples):
    labels = {"background": 0, "liver": 1, "ignore": 5.0}
    (here / "task/dataset.json").write_text(json.dumps({"labels": labels}))
    save("task/labelsTr/case_0.nii.gz", np.full((5, 6, 7), 5, np.uint8))
    data = from_files(path=task)
    assert (data.class_names, data.description.has_unlabelled) == (("background", "liver"), True)
    assert (all_samples(task).labels.read(0) == 2).all()


def test_a_second_tasks_classes_are_matched_by_name(task, here):
    shutil.copytree(task, "other")
    for path in (here / "task").glob("*Tr/case_0*"):
        path.unlink()
    labels = {"liver": 0, "background": 1, "ignore": 2}
    (here / "other/dataset.json").write_text(json.dumps({"labels": labels}))
    data = from_files(path=task, val="other")
    np.testing.assert_array_equal(data.val.labels.read(0), VOLUMES[0][..., 0] <= 0)
    assert data.description.has_unlabelled
