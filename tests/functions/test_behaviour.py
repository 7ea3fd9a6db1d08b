"""What the table cannot show: randomness, running statistics, and errors."""

from statistics import NormalDist

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import functions as F


def ones(*shape):
    return dn.tensor(np.ones(shape))


def test_uniform_numbers_fill_the_unit_interval_evenly(device):
    numbers = dn.jit(lambda: F.uniform((100, 400)))().numpy()
    counts, _ = np.histogram(numbers, bins=10, range=(0, 1))
    assert numbers.min() >= 0 and numbers.max() < 1
    np.testing.assert_allclose(counts, 4000, rtol=0.06)


def test_random_functions_have_their_distributions(variant):
    def draw():
        return F.normal(20000, 3, 2), F.uniform(20000, -2, 6), F.randint(20000, -2, 3)

    normal, uniform, integers = (numbers.numpy() for numbers in dn.jit(draw)())
    levels = np.linspace(0.05, 0.95, 10)
    expected = [NormalDist(3, 2).inv_cdf(level) for level in levels]
    np.testing.assert_allclose(np.quantile(normal, levels), expected, atol=0.1)
    np.testing.assert_allclose(np.quantile(uniform, levels), 8 * levels - 2, atol=0.1)
    np.testing.assert_allclose(np.bincount(integers + 2), [4000] * 5, rtol=0.06)
    assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.03


def test_dropout_zeroes_its_share_and_keeps_the_mean(device):
    def total(x):
        y = F.dropout(x, 0.25)
        return y.sum(), y

    step = dn.jit(dn.value_and_grad(total))
    (_, first), gradient = step(ones(100, 200))
    (_, second), _ = step(ones(100, 200))
    np.testing.assert_allclose(np.unique(first.numpy()), [0, 4 / 3])
    assert np.mean(first.numpy() == 0) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(gradient.numpy(), first.numpy())
    assert (first.numpy() != second.numpy()).any()


def test_dropout_does_nothing_outside_training():
    x = ones(4, 4)
    assert F.dropout(x) is x


def test_a_samples_dropout_mask_is_the_same_in_any_share_of_the_batch():
    with dn.using(training=True, step=dn.tensor(7)):
        whole = F.dropout(ones(8, 30)).numpy()
        with dn.using(placement=dn.Placement(8, 2, first=4, count=2)):
            share = F.dropout(ones(2, 30)).numpy()
    np.testing.assert_array_equal(share, whole[4:6])


@pytest.mark.parametrize("group_size", [12, 4])
def test_running_statistics_move_towards_the_mean_over_groups(group_size, device):
    x = np.random.default_rng(0).normal(3, 2, (12, 5, 3)).astype(np.float32)
    mean, variance = dn.Variable(np.zeros(3)), dn.Variable(np.ones(3))
    with dn.using(training=True, placement=dn.Placement(12, group_size, 0, 12)):
        dn.jit(lambda x: F.batch_norm(x, mean, variance, momentum=0.3))(x)

    expected = []
    for group in torch.tensor(x).movedim(-1, 1).split(group_size):
        statistics = torch.stack([torch.zeros(3), torch.ones(3)])
        torch.nn.functional.batch_norm(group, *statistics, training=True, momentum=0.3)
        expected.append(statistics.numpy())
    np.testing.assert_allclose([mean.numpy(), variance.numpy()], np.mean(expected, 0), rtol=1e-5)


def test_batch_norm_is_accurate_far_from_zero():
    x = np.random.default_rng(0).normal(1000, 1, (500, 2))
    np.testing.assert_allclose(F.batch_norm(dn.tensor(x)).numpy().std(axis=0), 1, rtol=1e-3)


SHARED_STATISTICS = """
import numpy as np
import distnet as dn
from distnet import functions as F

world = dn.comm.world()
x = np.array([[1.0], [2.0], [6.0]])
placement = dn.Placement.of(world, 3)

def loss(share):
    _, mean, variance = F.batch_norm_with_statistics(share)
    return (mean + variance).sum() * (1 + world.rank)

with dn.using(placement=placement):
    _, gradient = dn.value_and_grad(loss)(dn.tensor(x[placement.samples]))
np.testing.assert_allclose(gradient.numpy(), (1 + 2 * (x - 3))[placement.samples], rtol=1e-5)
"""


def test_statistics_shared_by_two_ranks_get_the_gradients_of_both(run_ranks):
    run_ranks(2, "-c", SHARED_STATISTICS)


@pytest.mark.parametrize("class_weights", [None, [0.5, 2.0, 3.0]])
@pytest.mark.parametrize("ignore_label", [None, 255])
def test_losses_over_sample_weights_are_pytorchs_mean(class_weights, ignore_label):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(4, 5, 3)), random.integers(0, 3, (4, 5), np.uint8)
    if ignore_label:
        labels[0] = labels[1, :2] = ignore_label
    options = {"class_weights": class_weights, "ignore_label": ignore_label, "label_smoothing": 0.1}
    total = F.cross_entropy(dn.tensor(logits), labels, **options).sum()
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(logits).float().mT,
        torch.tensor(labels).long(),
        class_weights and torch.tensor(class_weights),
        ignore_index=255,
        label_smoothing=0.1,
    )
    mean = total / F.losses.sample_weights(labels, **options).sum()
    assert mean.item() == pytest.approx(expected.item(), rel=1e-5)


def test_fp32_weights_leave_fp16_activations_in_fp16():
    with dn.using(precision="fp16"):
        x = F.conv(ones(2, 4, 4, 3), ones(5, 3, 3, 3), ones(5))
        y = F.batch_norm(x, scale=ones(5), bias=ones(5))
        z = F.linear(F.global_avg_pool(y), ones(2, 5), ones(2))
    assert {x.dtype, y.dtype, z.dtype} == {dn.DType.float16}


IMAGES = ones(2, 6, 6, 3)
FILTERS = ones(4, 3, 3, 3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: F.conv(ones(2, 3, 6, 6), FILTERS), "(2, 3, 6, 6) has 6. Channels come last"),
        (lambda: F.conv(ones(6, 6, 3), FILTERS), "4 axes"),
        (lambda: F.conv(IMAGES, FILTERS, ones(3)), "bias (3,)"),
        (lambda: F.conv(IMAGES, FILTERS, stride=(1, 1, 1)), "each of 2 spatial axes"),
        (lambda: F.conv(IMAGES, FILTERS, stride=0), "stride should be a positive number"),
        (lambda: F.conv(IMAGES, FILTERS, padding="valid"), "not 'valid'"),
        (lambda: F.conv(IMAGES, FILTERS, dilation=3), "does not fit in an input of (6, 6)"),
        (lambda: F.linear(ones(2, 5), ones(5, 4)), "weight (5, 4)"),
        (lambda: F.max_pool(ones(2, 5), 2), "Shape (2, 5) is not (samples,"),
        (lambda: F.max_pool(IMAGES, 2, padding=2), "nothing in it"),
        (lambda: F.batch_norm(IMAGES, scale=ones(6)), "Channels come last"),
        (lambda: F.batch_norm(ones(1, 3)), "more than one value"),
        (lambda: F.cross_entropy(ones(4, 3), dn.tensor([0, 1])), "not (4, 3) and (2,)"),
        (lambda: F.cross_entropy(ones(4, 3), ones(4)), "must be integers"),
        (lambda: F.concatenate([ones(2), ones(2, 2)]), "[(2,), (2, 2)]"),
        (lambda: F.stack([ones(2), ones(3)]), "[(2,), (3,)]"),
        (lambda: F.pad(IMAGES, [(1, 1)]), "for each axis"),
        (lambda: F.pad(ones(3), [(-1, 0)], "reflect"), "cannot grow by (-1, 0)"),
        (lambda: F.pad(ones(3), [(1, 0)], "wrap"), "constant, reflect or edge"),
        (lambda: F.deconv(IMAGES, FILTERS), "takes 4 channels"),
        (lambda: F.deconv(IMAGES, ones(3, 2, 2, 1), output_padding=1), "less than the stride"),
        (lambda: F.deconv(IMAGES, ones(3, 2, 2, 1), padding=4), "leaves nothing"),
        (lambda: F.conv(IMAGES, FILTERS, groups=0), "groups"),
        (lambda: F.depthwise_conv(IMAGES, FILTERS), "(outputs, *size, 1)"),
        (lambda: F.avg_pool(IMAGES, 2, rounding="up"), "floor, ceil or all"),
        (lambda: F.resize(IMAGES), "either a size or a scale"),
        (lambda: F.resize(IMAGES, 3, mode="cubic"), "nearest or linear"),
        (lambda: F.prelu(IMAGES, ones(6)), "Channels come last"),
        (lambda: F.layer_norm(IMAGES, ones(6)), "not the last axes"),
        (lambda: F.group_norm(IMAGES, 2), "2 groups do not divide the 3 channels"),
        (lambda: F.instance_norm(ones(2, 1, 3)), "more than one place"),
        (lambda: F.attention(IMAGES, IMAGES, FILTERS), "a value (N, groups, S, V)"),
        (lambda: F.attention(IMAGES, IMAGES, IMAGES, ones(2, 6)), "mask (2, 6)"),
        (lambda: F.embedding(ones(2), ones(5, 3)), "integer indices"),
        (lambda: F.cross_entropy(ones(1, 3), [0], class_weights=[1]), "3 classes"),
        (lambda: F.cross_entropy(ones(1, 2), [0], class_weights=[1, -1]), "cannot be negative"),
        (lambda: F.squared_error(ones(4, 1), ones(4)), "targets of that shape"),
        (lambda: F.max_pool(IMAGES, 1.5), "size should be a positive"),
        (lambda: F.batch_norm(ones(4, 3), dn.Variable.zeros((3,))), "both running statistics"),
        (lambda: F.split(ones(5), [2, 2]), "do not make up axis 0"),
        (lambda: F.squeeze(ones(1, 2), 1), "length is not 1"),
        (lambda: F.topk(ones(3), 4), "does not have 4 elements"),
        (lambda: F.einsum("ij,jk", ones(2, 3), ones(4, 5)), "disagree about 'j'"),
        (lambda: F.einsum("ij->k", ones(2, 3)), "one of its own"),
        (lambda: F.einsum("i", ones(2, 3)), "does not name the axes of (2, 3)"),
        (lambda: F.einsum("i,j", ones(2)), "names 2 operands"),
        (lambda: F.fft(ones(4, 3)), "(real, imaginary)"),
        (lambda: F.potrf(ones(2, 3)), "square matrices"),
        (lambda: F.trsm(ones(3, 3), ones(2, 3)), "of 3 rows"),
        (lambda: F.clip_by_norm(ones(3), 0), "must be positive"),
        (lambda: F.fixed_point_quantize(ones(3), bits=1), "at least 2 bits"),
        (lambda: F.inq_quantize(ones(3), F.InqState.of((3,)), schedule=[2, 1]), "must increase"),
        (lambda: F.randint(3, 5, 5), "low < high"),
        (lambda: F.dropout(IMAGES, 1), "less than 1"),
        (lambda: F.zeros((2, -1)), "negative length"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(ValueError) as caught:
        mistake()
    assert message in str(caught.value)


def test_attention_keeps_its_scores_in_fp32(variant):
    # The two scores are 80,000 and 80,001: out of FP16's range, and equal in 11 bits.
    query, key, value = np.zeros((3, 1, 1, 2, 8), np.float16)
    query[..., :2], key[..., 0], key[..., 1, 1], value[..., 1, :] = (400, 1), 200, 1, 1
    attended = dn.jit(lambda *operands: F.attention(*operands, scale=1))(query, key, value)
    np.testing.assert_allclose(attended.numpy(), 1 / (1 + np.exp(-1)), atol=0.01)
