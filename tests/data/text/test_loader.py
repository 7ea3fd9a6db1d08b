"""The order of rows, and the batches that reach a step."""

import json
from contextlib import closing

import numpy as np
import pytest

import distnet as dn
from distnet import comm
from distnet.core.placement import Placement
from distnet.data.loader import Shard
from distnet.data.reading import Readers
from distnet.data.text.order import shuffled


def batches(make_loader, numbers, size, places=None):
    """What a rank with these places of each batch gets."""
    places, found = places or range(size), []
    with comm.job() as ranks, closing(Readers(2, 10)) as readers:
        loader = make_loader(Shard(dn.device("cpu"), ranks, readers, size, places, 10**6))
        loader.start(numbers[0])
        for number in numbers:
            share = Placement(size, 1, places.start, len(places), ranks)
            batch = loader.take(None, share, loader.deliver(number))
            found.append({name: tensor.numpy().tolist() for name, tensor in batch.items()})
    return found


@pytest.fixture
def counting(read, here):
    """Text whose tokens count from 0 to 999."""
    (here / "a.txt").write_text("".join(map(chr, range(0x4E00, 0x4E00 + 1000))))
    return lambda **keys: read("a.txt", tokenizer="characters", **keys)


@pytest.mark.parametrize("count", [1, 2, 5, 64, 65, 10_001])
def test_an_epoch_is_a_permutation(count):
    assert sorted(shuffled(np.arange(count), count, 0, 0)) == list(range(count))


def test_the_order_is_even_and_depends_on_seed_and_epoch():
    orders = np.array([shuffled(np.arange(10), 10, n % 2, n // 2) for n in range(500)])
    assert len(np.unique(orders, axis=0)) > 495
    assert all(25 < count < 80 for column in orders.T for count in np.bincount(column))
    far = shuffled(np.arange(1000), 2**40, 0, 0)
    assert abs(np.corrcoef(far[:-1], far[1:])[0, 1]) < 0.1
    assert 0.45 < far.mean() / 2**40 < 0.55


@pytest.mark.parametrize("length", [1, 9, 10, 999, 1024])
def test_evaluation_scores_every_token_but_the_first_once(length, counting, fields):
    data = counting(val=1, length=length)
    batch = fields(data.val_rows)
    is_scored = batch["targets"] >= 0
    assert batch["targets"][is_scored].tolist() == list(range(1, 1000))
    assert batch["tokens"][is_scored].tolist() == list(range(999))
    assert (data.val_tokens, data.val_samples) == (999, -(-999 // length))


def test_an_epoch_has_each_window_once_and_the_next_shifts_them(counting):
    data, shifts = counting(length=10), set()
    for epoch in range(6):
        found = batches(data.train_loader, [epoch], size=89)[0]
        tokens = np.array(found["tokens"])
        assert (tokens + 1).tolist() == found["targets"]
        assert sorted(tokens.flat) == list(range(tokens.min(), tokens.min() + 890))
        assert tokens.max() + 1 < 900
        shifts.add(tokens.min())
    assert len(shifts) > 2


def test_a_batch_is_the_same_on_any_number_of_ranks_and_after_resuming(counting, read, jsonl):
    labelled = read(jsonl({"text": "a" * (1 + n**3 // 900), "label": n % 2} for n in range(40)))
    for data in (counting(length=16), labelled):
        whole = batches(data.train_loader, range(30), 6)
        assert batches(data.train_loader, range(17, 30), 6) == whole[17:]
        shares = [batches(data.train_loader, range(30), 6, x) for x in (range(4), range(4, 6))]
        joined = [{name: a[name] + b[name] for name in a} for a, b in zip(*shares, strict=True)]
        assert joined == whole
        assert len(set(map(json.dumps, whole))) == 30
    assert {len(batch["tokens"][0]) for batch in whole} >= {32, 64}


def test_the_last_validation_batch_is_filled_up_from_the_first_rows(counting):
    first, last = batches(counting(length=16).val_loader, [0, 1], 4)
    assert [row[0] for row in first["tokens"] + last["tokens"]] == [*range(900, 1000, 16), 900]
