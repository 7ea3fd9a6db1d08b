"""Joining, cutting, padding, picking and making tensors."""

import math

import numpy as np
import torch
from torch.nn import functional as T

from distnet import functions as F
from tests.functions.cases.case import (
    IMAGES,
    Case,
    M,
    X,
    whole,
)


def padded(name, shape, widths, mode):
    places = torch.tensor(np.pad(np.arange(math.prod(shape)).reshape(shape), widths, mode))
    return Case(f"pad {name}", lambda x: F.pad(x, widths, mode), [shape], lambda x: x.take(places))


CASES = [
    Case(
        "concatenate",
        lambda *xs: F.concatenate(xs, -1),
        [M, (4, 2), (4, 0)],
        lambda *xs: torch.cat(xs, -1),
    ),
    Case("stack", lambda *xs: F.stack(xs, -2), [M, M, M], lambda *xs: torch.stack(xs, -2)),
    Case("gather_batch on one rank", F.gather_batch, [M], lambda x: x),
    Case(
        "batch_indices",
        lambda x: F.where(F.batch_indices(x)[:, None] > 1, x, 0),
        [M],
        lambda x: torch.where(torch.arange(len(x))[:, None] > 1, x, 0),
    ),
    Case("flatten", F.flatten, [IMAGES], lambda x: x.flatten(1)),
    Case(
        "pad",
        lambda x: F.pad(x, [(1, 0), (2, 3)], value=1.5),
        [M],
        lambda x: T.pad(x, (2, 3, 1, 0), value=1.5),
    ),
    Case(
        "pad by reflecting",
        lambda x: F.pad(x, [(0, 0), (3, 0), (1, 4)], "reflect"),
        [X],
        lambda x: T.pad(x, (1, 4, 3, 0), "reflect"),
    ),
    Case(
        "take_along_axis",
        lambda x, at: F.take_along_axis(x, at, 1),
        [X, whole(-4, 4, 3, 6, 1)],
        lambda x, at: x.take_along_dim(at % 4, 1),
    ),
    Case(
        "arange",
        lambda x: x * F.arange(7) + F.arange(20, 0, -3),
        [M],
        lambda x: x * torch.arange(7) + torch.arange(20, 0, -3),
    ),
    Case(
        "one_hot",
        lambda at: F.one_hot(at, 5),
        [whole(0, 5, 4, 2)],
        lambda at: T.one_hot(at, 5).double(),
        wide=True,
    ),
    Case("full", lambda x: x * F.full(M, 2.5, x.dtype), [(7,)], lambda x: x * torch.full(M, 2.5)),
    Case("zeros", lambda: F.zeros(M), [], lambda: torch.zeros(M), wide=True),
    Case("ones", lambda: F.ones(3), [], lambda: torch.ones(3), wide=True),
    Case("eye", lambda: F.eye(3), [], lambda: torch.eye(3), wide=True),
    padded("by reflecting again and again", (2, 3), [(5, 0), (1, 7)], "reflect"),
    padded("by reflecting one element", (1, 3), [(2, 1), (0, 0)], "reflect"),
    padded("with the edge", X, [(0, 0), (2, 1), (0, 6)], "edge"),
    Case(
        "pad of nothing",
        lambda x: F.pad(x, [(1, 2)], value=3),
        [(0,)],
        lambda x: T.pad(x, (1, 2), value=3),
    ),
    Case("split by a size", lambda x: F.split(x, 3, -1), [M], lambda x: x.split(3, -1)),
    Case("split by sizes", lambda x: F.split(x, [1, 0, 3]), [M], lambda x: x.split([1, 0, 3])),
    Case("unstack", lambda x: F.unstack(x, 1), [X], lambda x: x.unbind(1)),
    Case("moveaxis", lambda x: F.moveaxis(x, 0, -1), [X], lambda x: x.moveaxis(0, -1)),
    Case("expand_dims", lambda x: F.expand_dims(x, -2), [X], lambda x: x.unsqueeze(-2)),
    Case("squeeze", lambda x: F.squeeze(x, 1), [(1, 1, 3)], lambda x: x.squeeze(1)),
    Case("flip", lambda x: F.flip(x, 1), [X], lambda x: x.flip(1)),
    Case(
        "take", lambda x, at: F.take(x, at, -1), [X, whole(-5, 5, 2, 3)], lambda x, at: x[..., at]
    ),
    Case("embedding", F.embedding, [whole(0, 6, 5, 9), (7, 3)], T.embedding),
    Case("embedding of no indices", F.embedding, [whole(0, 6, 0), (7, 3)], T.embedding),
]
