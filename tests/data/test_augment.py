"""Each augmented sample is one of the forms that NumPy makes, and all those forms occur."""

from functools import partial

import numpy as np
import pytest

import distnet as dn
from distnet.core.jit import plan_step
from distnet.data.augment import (
    Batch,
    augment,
    color_jitter,
    crop,
    cutmix,
    cutout,
    drawing,
    evaluation_view,
    flip,
    mixup,
    resized_crop,
    views,
)
from distnet.data.description import Description


def images(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)


def shifts(batch, pad, mode):
    lengths = batch.shape[1:-1]
    padded = np.pad(batch, [(0, 0), *[(pad, pad)] * len(lengths), (0, 0)], mode)
    return [padded[box(start, lengths)] for start in np.ndindex(*[2 * pad + 1] * len(lengths))]


def box(start, lengths):
    return slice(None), *(slice(at, at + n) for at, n in zip(start, lengths, strict=True))


def chosen_forms(result, forms):
    """Which of ``forms`` each sample has."""
    matches = np.array([(result.numpy() == form).reshape(len(form), -1).all(1) for form in forms])
    assert (matches.sum(axis=0) == 1).all()
    return matches.argmax(axis=0)


@pytest.mark.parametrize(("shape", "pad"), [((5, 6, 3), 2), ((7, 2), 3), ((3, 3, 4, 1), 1)])
@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect", "reflect"), ("zeros", "constant")])
def test_crop_takes_every_window_of_the_padded_sample(shape, pad, mode, numpy_mode, device):
    batch = images(400, *shape)
    forms = shifts(batch, pad, numpy_mode)
    chosen = chosen_forms(dn.jit(crop)(batch, pad=pad, mode=mode), forms)
    assert len(set(chosen)) == len(forms)


def test_flip_mirrors_half_of_the_images_left_to_right(device):
    batch = images(1000, 3, 4, 2)
    chosen = chosen_forms(dn.jit(flip)(batch), [batch, batch[:, :, ::-1]])
    assert chosen.mean() == pytest.approx(0.5, abs=0.05)


def test_flip_mirrors_along_each_chosen_axis_by_itself():
    batch = images(200, 2, 3, 4, 1)
    forms = [batch[:, ::depth, :, ::width] for depth in (1, -1) for width in (1, -1)]
    assert len(set(chosen_forms(flip(dn.tensor(batch), axes=[0, 2]), forms))) == 4

    def alternated(epoch):
        with drawing(np.arange(200), epoch):
            return chosen_forms(flip(dn.tensor(batch), axes=[0, -1], alternate=True), forms)

    seen = np.sort([alternated(epoch) for epoch in range(3, 7)], axis=0)
    assert (seen == [[0], [1], [2], [3]]).all()


def test_cutout_zeroes_one_whole_box_anywhere(device):
    batch, forms = images(200, 5, 6, 2), []
    for start in np.ndindex(3, 4):
        forms.append(batch.copy())
        forms[-1][box(start, (3, 3))] = 0
    assert len(set(chosen_forms(dn.jit(cutout)(batch, size=3), forms))) == 12


def test_alternating_flip_follows_the_sample_and_changes_every_epoch(device):
    batch = images(1000, 2, 3, 1)

    @dn.jit
    def flipped(batch, rows, epoch):
        with drawing(rows, epoch):
            return flip(batch, alternate=True)

    def mirrored(epoch):
        rows = np.random.default_rng(epoch).permutation(1000)
        result = flipped(batch, rows, dn.tensor(epoch))
        return chosen_forms(result, [batch, batch[:, :, ::-1]])[rows.argsort()]

    first = mirrored(0)
    assert first.mean() == pytest.approx(0.5, abs=0.05)
    np.testing.assert_array_equal(mirrored(1), 1 - first)
    np.testing.assert_array_equal(mirrored(2), first)
    with dn.using(seed=1):
        assert np.mean(mirrored(0) == first) == pytest.approx(0.5, abs=0.05)


def test_a_sample_is_augmented_alike_in_any_share_of_the_batch(device):
    batch = images(12, 8, 8, 3).astype(np.float16)
    chain = dn.jit(lambda batch: cutout(flip(crop(batch)), size=3))
    with dn.using(step=dn.tensor(3)):
        whole = chain(batch).numpy()
        with dn.using(placement=dn.Placement(12, 4, first=8, count=4)):
            np.testing.assert_array_equal(chain(batch[8:]).numpy(), whole[8:], strict=True)
    with dn.using(step=dn.tensor(4)):
        assert (chain(batch).numpy() != whole).any()
    assert whole.dtype == np.float16


def augmented(inputs, labels, *steps, target="class", mean=0.0, std=1.0):
    """The inputs, the labels, and the pairs of shares and labels after ``steps``."""
    description = Description(inputs.shape[1:], (), np.float32(mean), np.float32(std), target)

    @dn.jit
    def run(inputs, labels):
        batch = augment(Batch(inputs, labels), steps, description)
        return batch.inputs, batch.labels, batch.mixed

    inputs, labels, mixed = run(inputs, labels)
    return inputs.numpy(), labels.numpy(), [(a.numpy(), b.numpy()) for a, b in mixed]


def coordinates(count, *lengths):
    """Samples in which channel ``k`` holds each place's position along axis ``k``."""
    grid = np.stack(np.indices(lengths, np.float32), axis=-1)
    return np.broadcast_to(grid, (count, *grid.shape)).copy()


@pytest.mark.parametrize(("lengths", "size"), [((9, 7), (4, 5)), ((5, 6), (11, 8)), ((9,), (4,))])
def test_resized_crop_interpolates_linearly_between_neighbours(lengths, size, device):
    places, noise = coordinates(20, *lengths), images(20, *lengths, 1)
    result = dn.jit(resized_crop)(np.concatenate([places, noise], -1), size=size).numpy()
    assert result.shape == (20, *size, len(size) + 1)
    distances = result[..., :-1].reshape(20, -1, 1, len(size)) - places[0].reshape(-1, len(size))
    weights = np.maximum(1 - abs(distances), 0).prod(-1)
    expected = (weights @ noise.reshape(20, -1, 1)).reshape(20, *size)
    np.testing.assert_allclose(result[..., -1], expected, atol=1e-5)


def test_resized_crop_draws_boxes_of_the_stated_areas_and_ratios_anywhere():
    result = dn.jit(resized_crop)(coordinates(2000, 20, 30), size=4, area=(0.1, 0.4)).numpy()
    strides = result[:, 2, 2] - result[:, 1, 1]
    sides, starts = 4 * strides, result[:, 1, 1] + 0.5 - 1.5 * strides
    found = [
        (sides.prod(-1) / 600 - 0.1) / 0.3,
        np.log(sides[:, 1] / sides[:, 0] / 0.75) / np.log(16 / 9),
        *(starts / ([20, 30] - sides)).T,
    ]
    for uniform in found:
        np.testing.assert_allclose(np.sort(uniform), np.linspace(0, 1, 2000), atol=0.04)


def test_a_box_that_would_stick_out_keeps_its_proportions():
    result = resized_crop(dn.tensor(coordinates(5, 8, 32)), size=4, area=(1, 1), ratio=(1, 1))
    np.testing.assert_allclose(result.numpy()[:, 3, 3] - result.numpy()[:, 0, 0], 6, atol=1e-5)


def test_resized_crop_stores_nothing_of_the_size_of_the_batch():
    stored = dn.Variable(np.zeros((8, 256, 256, 3), np.uint8))
    result = dn.Variable.zeros((8, 224, 224, 3))

    def step():
        result.assign(flip(resized_crop((stored.astype("float32") - 120) / 60, size=224)))

    assert plan_step(step).arena_bytes < stored.size / 10


@pytest.mark.parametrize("lengths", [(6, 7), (5, 4, 6)])
@pytest.mark.parametrize(
    "step",
    [
        partial(crop, pad=2),
        partial(crop, pad=2, mode="zeros"),
        partial(flip, axes=[0, 1]),
        partial(resized_crop, size=5),
        cutmix,
    ],
)
def test_masks_move_with_their_inputs(step, lengths):
    # A label spells out its sample's number and its place, which the channels hold too.
    inputs = coordinates(1, 8, *lengths)[0]
    digits = 10 ** np.arange(inputs.shape[-1])
    masks = (inputs @ digits).astype(np.int32)
    moved, moved_masks, mixed = augmented(inputs, masks, step, target="mask")
    assert not np.array_equal(moved_masks, masks)
    np.testing.assert_allclose(moved_masks[..., None] // digits % 10, moved, atol=0.501)
    assert (moved_masks.dtype, mixed) == (np.int32, [])


@pytest.mark.parametrize("target", ["class", "mask"])
def test_after_any_chain_the_shares_of_labels_are_those_of_the_inputs(target, device):
    shape = (8, 6, 5) if target == "mask" else (8, 1, 1)
    labels = np.random.default_rng(0).integers(4, size=shape).astype(np.uint8)
    inputs = np.broadcast_to(np.eye(4, dtype=np.float32)[labels], (8, 6, 5, 4)).copy()
    blend = partial(mixup, alpha=2)
    chain = [blend, flip, cutmix, partial(crop, pad=1)] if target == "mask" else [cutmix, blend]
    result, _, mixed = augmented(inputs, labels, *chain, target=target)
    wanted = sum(share.reshape(8, 1, 1, 1) * np.eye(4)[labels] for share, labels in mixed)
    found = result if target == "mask" else result.mean((1, 2), keepdims=True)
    assert len(mixed) == 4
    assert ((wanted > 0.01) & (wanted < 0.99)).any()
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("alpha", [0.001, 0.2, 1, 8, 1e4])
def test_mixup_draws_its_shares_from_the_beta_distribution(alpha, device):
    count, quantiles = 20000, np.linspace(0.05, 0.95, 10)
    *_, mixed = augmented(images(count, 2), np.arange(count), partial(mixup, alpha=alpha))
    expected = np.quantile(np.random.default_rng(0).beta(alpha, alpha, 10 * count), quantiles)
    tolerance = 0.1 / np.sqrt(8 * alpha + 4)
    np.testing.assert_allclose(np.quantile(mixed[1][0], quantiles), expected, atol=tolerance)


def test_partners_are_in_one_group_and_the_same_in_any_share_of_the_batch(device):
    inputs, labels = images(12, 8, 8, 3), np.arange(12, dtype=np.int32)
    chain = partial(resized_crop, size=6), partial(color_jitter, hue=0.1), cutmix, mixup
    with dn.using(step=dn.tensor(3), placement=dn.Placement(12, 4, first=0, count=12)):
        whole, _, mixed = augmented(inputs, labels, *chain)
        with dn.using(placement=dn.Placement(12, 4, first=4, count=4), offset=dn.tensor(4)):
            part, _, part_mixed = augmented(inputs[8:], labels[8:], *chain)
    np.testing.assert_allclose(part, whole[8:], atol=1e-5)
    np.testing.assert_allclose(part_mixed, np.array(mixed)[..., 8:], atol=1e-6)
    assert all((partners // 4 == labels // 4).all() for _, partners in mixed)
    assert (mixed[1][1] != labels).all()


@pytest.mark.parametrize("step", [mixup, cutmix])
@pytest.mark.parametrize(("group", "message"), [(8, "8, which is split"), (1, "has only one")])
def test_mixing_needs_a_whole_group_of_several(step, group, message):
    placement = dn.Placement(8, group, first=0, count=4)
    with dn.using(placement=placement), pytest.raises(ValueError, match=message):
        augmented(images(4, 3, 3, 1), np.arange(4), step)


def jittered(pixels, **options):
    """``pixels`` after those of the changes that ``options`` name."""
    mean, std = np.float32([120, 90, 60]), np.float32([50, 60, 70])
    mean, std = mean[: pixels.shape[-1]], std[: pixels.shape[-1]]
    step = partial(color_jitter, **{"brightness": 0, "contrast": 0, "saturation": 0} | options)
    inputs = (pixels - mean) / std
    return augmented(inputs, np.arange(len(pixels)), step, mean=mean, std=std)[0] * std + mean


@pytest.mark.parametrize("change", ["brightness", "contrast", "saturation"])
def test_color_jitter_scales_the_distance_from_black_or_grey(change, device):
    pixels = images(500, 4, 5, 3) * 100
    grey = (pixels @ [0.299, 0.587, 0.114])[..., None]
    origin = {"contrast": grey.mean((1, 2), keepdims=True), "saturation": grey}.get(change, 0)
    before, after = pixels - origin, jittered(pixels, **{change: 0.3}) - origin
    factors = (before * after).sum((1, 2, 3)) / (before**2).sum((1, 2, 3))
    np.testing.assert_allclose(after, before * factors.reshape(-1, 1, 1, 1), atol=1e-3)
    np.testing.assert_allclose(np.sort(factors), np.linspace(0.7, 1.3, 500), atol=0.06)


def test_color_jitter_turns_the_hue_and_leaves_greys_alone():
    pixels = np.tile(np.float32([[255, 0, 0], [80, 80, 80]]), (500, 1, 1))
    result = jittered(pixels, hue=0.25)
    colors = result[:, 0] @ np.exp(2j * np.pi * np.arange(3) / 3)
    np.testing.assert_allclose(abs(colors), 255, rtol=1e-5)
    turns = np.sort(np.angle(colors)) / (2 * np.pi)
    np.testing.assert_allclose(turns, np.linspace(-0.25, 0.25, 500), atol=0.04)
    np.testing.assert_allclose(result[:, 1], 80, rtol=1e-5)
    grey = pixels[..., :1]
    np.testing.assert_allclose(jittered(grey, hue=0.25, saturation=1), grey, rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (6, 6, np.arange(6)),
        (256, 224, np.arange(16, 240)),
        (10, 9, np.arange(9)),
        (16, 7, np.arange(1.5, 14, 2)),
        (2, 4, [0, 0.25, 0.75, 1]),
    ],
)
def test_evaluation_sees_the_centre(old, new, expected):
    view = evaluation_view(dn.tensor(coordinates(1, 3, old)), (3, new, 2)).numpy()
    np.testing.assert_allclose(view[0, :, :, 1], [expected] * 3)
    np.testing.assert_allclose(view[0, :, 0, 0], range(3))


@pytest.mark.parametrize("level", [0, 1, 2])
def test_views_are_the_image_its_mirror_and_their_diagonal_shifts(level):
    batch = images(2, 4, 5, 3)
    up, *_, down = shifts(batch, 1, "reflect")
    expected = [(1.0, batch)] if level < 2 else [(0.5, batch), (0.25, up), (0.25, down)]
    if level:
        expected = [(weight / 2, x[:, :, ::way]) for weight, x in expected for way in (1, -1)]
    found = [(weight, view.numpy()) for weight, view in views(dn.tensor(batch), level)]
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (crop, "smaller pad"),
        (cutout, r"size 8 does not fit samples of \(4, 4, 1\)"),
        (lambda batch: flip(batch, alternate=True), "drawing"),
        (lambda batch: flip(batch.reshape(2, 16)), "spatial axes"),
        (lambda batch: flip(batch, axes=2), "from 0 to 1"),
        (lambda batch: flip(batch, axes=[1, -1]), "at most once"),
        (lambda batch: resized_crop(batch, size=[2, 2, 2]), "each of 2 spatial axes"),
        (lambda batch: resized_crop(batch, size=2, area=(1, 0.5)), r"\[least, most\]"),
        (lambda batch: evaluation_view(batch, (2, 2, 3)), "cannot be resized"),
        (lambda batch: augmented(batch.reshape(2, 4, 4), batch, color_jitter), "not grey or RGB"),
        (lambda batch: augmented(batch, batch, flip, target="mask"), "do not fit"),
        (lambda batch: views(batch, 3), "0, 1 or 2"),
    ],
)
def test_an_augmentation_that_cannot_apply_is_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(dn.tensor(images(2, 4, 4, 1)))
