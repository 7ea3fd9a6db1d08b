"""Random crops come from the whole upright photo, alike from a folder and from a packed file."""

import os
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import distnet as dn
from distnet.backends import jpeg_decoder
from distnet.data import photo_feed
from distnet.data.history import History
from distnet.data.loader import Shard
from distnet.tools.packing import pack
from distnet.training.experiment import prepare

CROP = "{resized_crop: {size: 16, area: [0.05, 0.2]}}"
SETTINGS = "data.path=photos", "data.size=24", "model.widths=[4]", "train.batch_size=32"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """Upright, they are 240 × 80 pixels. Red is the column, and green three times the row."""
    monkeypatch.chdir(tmp_path)
    rows, columns = np.indices((80, 240))
    for number in range(40):
        pixels = np.stack([columns, 3 * rows, 0 * rows + 6 * number], axis=-1).astype(np.uint8)
        image, exif = Image.fromarray(pixels), Image.Exif()
        if number % 4 == 0:
            image, exif[ExifTags.Base.Orientation] = image.transpose(Image.Transpose.ROTATE_90), 6
        path = Path(f"photos/{number % 2}/{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=98, subsampling=0, exif=exif)


def batches(*overrides, places=range(32), history=None, steps=4):
    """The pixels that the model would get in the first steps."""
    settings = [*SETTINGS, "device=cpu", f"data.augment=[{CROP}]", *overrides]
    experiment = prepare("digits.yaml", settings, history=history)
    shard = Shard(experiment.device, experiment.ranks, experiment.readers, 32, places, steps)
    loader, about = experiment.data.train_loader(shard), experiment.data.description
    placement, found = dn.Placement(32, 1, places.start, len(places)), []
    with closing(experiment.readers), experiment.active(), dn.using(placement=placement):
        loader.start()
        for number in range(steps):
            bucket = loader.deliver(number)
            found.append(loader.take(dn.tensor(number), placement, bucket).inputs.numpy())
    return np.array(found) * about.std + about.mean


def boxes_in(pixels):
    """The left, top, width and height of the box that each image shows."""
    pixels = pixels.reshape(-1, 16, 16, 3)
    columns, rows = pixels[..., 0].mean(1), pixels[..., 1].mean(2) / 3
    width, height = ((x[:, 13] - x[:, 2]) * 16 / 11 for x in (columns, rows))
    return columns.mean(1) + 0.5 - width / 2, rows.mean(1) + 0.5 - height / 2, width, height


def test_boxes_have_the_stated_areas_and_ratios_anywhere_in_the_photo():
    left, top, width, height = boxes_in(batches())
    assert -1 < left.min() < 8
    assert 232 < (left + width).max() < 241
    assert top.min() > -1
    assert (top + height).max() < 81
    areas, ratios = width * height / (240 * 80), width / height
    assert (areas.min(), areas.max()) == pytest.approx((0.05, 0.2), abs=0.012)
    assert (ratios.min(), ratios.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.06)


def test_a_flip_before_the_crop_does_not_keep_it_to_the_centre():
    reds = batches(f"data.augment=[flip, {CROP}]")[..., 0]
    assert np.ptp(reds) > 220
    assert (reds[..., 0, 0] > reds[..., 0, -1]).mean() == pytest.approx(0.5, abs=0.15)


def test_an_order_that_keeps_the_crop_to_the_centre_is_pointed_out(caplog):
    batches(f"data.augment=[flip, {CROP}, {{cutout: {{size: 2}}}}]", steps=1)
    assert "only the centre" not in caplog.text
    batches(f"data.augment=[{{cutout: {{size: 2}}}}, {CROP}]", steps=1)
    assert "only the centre of each photo" in caplog.text


def test_a_rank_gets_its_share_of_the_same_crops_in_any_memory():
    share = batches("data.memory=1", places=range(20, 32))
    np.testing.assert_array_equal(share, batches()[:, 20:])


@pytest.mark.parametrize(("seconds", "blanks"), [(0, 24), (1, 0)])
def test_a_decoder_gets_whole_runs_if_it_is_faster_than_the_cores(monkeypatch, seconds, blanks):
    """It takes all but the first of each run. The trial's clock moves only as this test says."""
    clock = [0.0]

    class Blank:
        nbytes = 0

        def decode(self, jpegs, boxes, out):
            out[...] = 0
            clock[0] += seconds
            return np.arange(len(out)) > 0

    def now():
        clock[0] += 0.001
        return clock[0]

    wanted = batches(places=range(30))
    monkeypatch.setattr("distnet.data.labelled.jpeg_decoder", lambda device: Blank())
    monkeypatch.setattr(photo_feed, "time", SimpleNamespace(perf_counter=now))
    monkeypatch.setattr(photo_feed, "core_share", lambda sharers: 1)
    found = batches(places=range(30))
    is_blank = abs(found).max((2, 3, 4)) < 0.01
    assert is_blank.sum(axis=1).tolist() == [blanks] * 4
    np.testing.assert_array_equal(found[~is_blank], wanted[~is_blank])


def test_the_gpu_gives_a_step_the_crops_of_the_cpu(device, monkeypatch):
    if jpeg_decoder(dn.device(device)) is None:
        pytest.skip("this device has no JPEG engines, or nvJPEG is not installed")
    monkeypatch.setattr(photo_feed.PhotoFeed, "_is_faster", lambda *_: True)
    found = batches(f"device={device}", steps=6)
    assert abs(found - batches(steps=6)).mean((2, 3, 4)).max() < 3


def test_photos_that_are_packed_as_jpeg_give_the_same_crops():
    pack("photos", Path("p.h5"), ["size=24"], jpeg=True)
    np.testing.assert_array_equal(batches("data.path=p.h5", "data.size=null"), batches())


def test_a_run_of_the_first_release_and_decoded_packs_keep_to_the_centre():
    pack("photos", Path("p.h5"), ["size=24"])
    for pixels in (batches(history=History(1)), batches("data.path=p.h5", "data.size=null")):
        assert (pixels[..., 0].min(), pixels[..., 0].max()) == pytest.approx((81, 158), abs=3)


@pytest.mark.parametrize(
    ("setting", "is_allowed"),
    [
        ("data.decoder=auto", True),
        ("data.decoder=cpu", False),
        ("engine.deterministic=true", False),
        ("train.exact=true", False),
    ],
)
def test_runs_that_repeat_bit_for_bit_decode_on_the_cpu(setting, is_allowed):
    assert prepare("digits.yaml", [*SETTINGS, setting]).data.may_decode_on_device == is_allowed


def test_a_broken_photo_is_named_after_the_steps_before_it(device):
    settings = [*SETTINGS, f"device={device}", f"data.augment=[{CROP}]"]
    settings += ["train.batch_size=4", "train.norm_group=4"]
    experiment = prepare("digits.yaml", settings)
    path = Path(experiment.data.dataset.train.inputs.place(experiment.data.sampler.indices(7)[0]))

    def damage(line):
        if line["step"] == 1:
            path.write_bytes(path.read_bytes()[:900])

    with pytest.raises(dn.Failed, match=rf"{path.name} as an image(.|\n)*Step 7 is saved"):
        dn.train("digits.yaml", [*settings, "train.log_every=1", "out=run"], callbacks=[damage])


@pytest.mark.parametrize(
    ("settings", "queues"), [(SETTINGS, "32"), ((*SETTINGS, "data.decoder=cpu"), None), ((), None)]
)
def test_only_a_job_that_may_decode_photos_asks_for_more_queues(settings, queues):
    with mock.patch.dict(os.environ):
        os.environ.pop("CUDA_DEVICE_MAX_CONNECTIONS", None)
        prepare("digits.yaml", [*settings, "device=cpu"])
        assert os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == queues
