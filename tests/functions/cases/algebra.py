"""Matrices, einsum, attention and Fourier transforms."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as T

from distnet import functions as F
from tests.functions.cases.case import (
    INF,
    NAN,
    Case,
    M,
    X,
    edge,
    given,
    truths,
)


def triangle(*shape):
    """Well conditioned, whichever triangle is read."""
    size = shape[-1]
    return lambda random: random.normal(size=shape) / max(size, 1) + 2 * np.eye(size)


def triangular(function, name, a, b, lower=True, transpose=False, right=False, alpha=1.0):
    def reference(a, b):
        t = a.tril() if lower else a.triu()
        t = t.mT if transpose else t
        t = t.inverse() if function is F.trsm else t
        return alpha * (b @ t if right else t @ b)

    ours = partial(function, lower=lower, transpose=transpose, right=right, alpha=alpha)
    return Case(f"{function.__name__} {name}", ours, [triangle(*a), b], reference)


def potrf(name, *shape):
    """Of a symmetric sum, since finite differences would otherwise leave the symmetric matrices."""
    return Case(
        f"potrf {name}",
        lambda a: F.potrf(a + F.moveaxis(a, -1, -2)),
        [triangle(*shape)],
        lambda a: torch.linalg.cholesky(a + a.mT),
    )


def einsum(equation, *shapes):
    return Case(
        f"einsum {equation}", partial(F.einsum, equation), shapes, partial(torch.einsum, equation)
    )


def attention(name, sizes, mask=None, smooth=True, causal=False, scale=None):
    """``sizes`` are the samples, heads, queries, keys, and the sizes of a key and of a value."""
    *stack, queries, keys, key_size, value_size = sizes
    inputs = [(*stack, queries, key_size), (*stack, keys, key_size), (*stack, keys, value_size)]

    def reference(query, key, value, mask=None):
        if causal and mask is not None:
            return T.scaled_dot_product_attention(
                query, key, value, mask.expand(*stack, queries, keys).tril()
            )
        return T.scaled_dot_product_attention(
            query, key, value, mask, is_causal=causal, scale=scale
        )

    ours = partial(F.attention, causal=causal, scale=scale)
    return Case(
        f"attention {name}", ours, inputs + [mask] * (mask is not None), reference, smooth=smooth
    )


def restricted_attention(name, is_seen, groups=2, **options):
    """``is_seen`` takes a sample's number, and the places of a query and a key."""
    places = np.indices((3, 1, 24, 24))
    mask = torch.tensor(np.vectorize(is_seen)(places[0], places[2], places[3]))
    return Case(
        f"attention {name}",
        lambda *operands: F.attention(*operands, **options),
        [(3, 4, 24, 16), (3, groups, 24, 16), (3, groups, 24, 16)],
        lambda *operands: T.scaled_dot_product_attention(*operands, mask, enable_gqa=True),
    )


LENGTHS = np.array([24, 1, 10])
DOCUMENTS = np.array([[24, 0, 0], [5, 1, 18], [7, 9, 0]])
DOCUMENT_OF = [[0] * 24, [0] * 5 + [1] + [2] * 18, [0] * 7 + [1] * 9 + [2] * 8]
POSITIONS = np.array([[0, 1, 2, 0, 1], [7, 8, 9, 10, 11]])


def rotated(x):
    angles = torch.tensor(POSITIONS)[:, None, :, None] * 100 ** -(torch.arange(4.0).double() / 4)
    turned = torch.complex(*x.double().chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def fourier(name, note, shape, axes=1, normalized=False):
    def reference(x):
        transform, norm = getattr(torch.fft, f"{name}n"), "ortho" if normalized else None
        return torch.view_as_real(
            transform(torch.view_as_complex(x), dim=tuple(range(-axes, 0)), norm=norm)
        )

    ours = partial(getattr(F, name), axes=axes, normalized=normalized)
    return Case(f"{name} {note}", ours, [(*shape, 2)], reference, wide=True)


CASES = [
    Case(
        "matmul of transposed stacks",
        partial(F.matmul, transpose_a=True, transpose_b=True),
        [X, (3, 2, 4)],
        lambda a, b: a.mT @ b.mT,
    ),
    Case(
        "gemm",
        partial(F.gemm, alpha=0.5, beta=-2, transpose_b=True),
        [X, (3, 2, 5), (4, 1)],
        lambda a, b, c: torch.baddbmm(c, a, b.mT, alpha=0.5, beta=-2),
    ),
    Case(
        "gemm that does not read c",
        partial(F.gemm, beta=0),
        [M, (7, 1), given(NAN)],
        lambda a, b, c: a @ b,
    ),
    Case("tril", lambda x: F.tril(x, 1), [X], lambda x: x.tril(1)),
    Case("triu", lambda x: F.triu(x, -1), [X], lambda x: x.triu(-1)),
    Case("matrix_diag", F.matrix_diag, [M], torch.diag_embed),
    edge("matrix_diag of infinities", F.matrix_diag, [given(INF, 1)], torch.diag_embed),
    Case("matrix_diag_part", F.matrix_diag_part, [(2, 7, 3)], lambda x: x.diagonal(0, -2, -1)),
    triangular(F.trmm, "lower", (3, 4, 4), X),
    triangular(F.trmm, "with every option", (5, 5), X, False, True, True, -0.5),
    triangular(F.trsm, "lower", (3, 4, 4), X),
    triangular(F.trsm, "with every option", (5, 5), X, False, True, True, -0.5),
    triangular(F.trsm, "of one", (2, 1, 1), (1, 3)),
    triangular(F.trsm, "of nothing", (0, 0), (0, 3)),
    potrf("of a stack", 2, 5, 5),
    potrf("of one", 1, 1),
    potrf("of no matrices", 0, 3, 3),
    Case("potri", F.potri, [triangle(2, 3, 3)], lambda a: (a.tril() @ a.tril().mT).inverse()),
    einsum("bij,bkj->kbi", X, (3, 2, 5)),
    einsum("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
    einsum("...ii,...j->...j", (2, 1, 3, 3), (4, 5)),
    einsum("ij,ij->j", (1, 7), M),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    attention("plain", (2, 3, 5, 7, 4, 6)),
    attention("causal", (2, 2, 24, 24, 16, 16), causal=True, scale=0.3),
    attention("with a bias", (2, 2, 16, 24, 16, 16), mask=(2, 16, 24)),
    attention(
        "with padding, and rows that see nothing",
        (4, 2, 8, 8, 8, 8),
        truths(4, 1, 1, 8),
        causal=True,
    ),
    attention("of one", (1, 1, 1, 1, 1, 1)),
    restricted_attention("with one head of keys", lambda n, i, j: True, groups=1),
    restricted_attention("with lengths", lambda n, i, j: j < LENGTHS[n], lengths=LENGTHS),
    restricted_attention("in a window", lambda n, i, j: 0 <= i - j < 5, causal=True, window=5),
    restricted_attention(
        "within documents",
        lambda n, i, j: j <= i and DOCUMENT_OF[n][i] == DOCUMENT_OF[n][j],
        causal=True,
        documents=DOCUMENTS,
    ),
    Case("rotary", lambda x: F.rotary(x, POSITIONS, 100), [(2, 3, 5, 8)], rotated),
    fourier("fft", "of an odd length", (3, 7)),
    fourier("fft", "of one", (3, 1)),
    fourier("fft", "of a long signal", (2, 96)),
    fourier("ifft", "in 2d", (2, 4, 5), axes=2),
    fourier("fft", "in 3d", (3, 4, 2), axes=3, normalized=True),
    Case("ifft of no signals", F.ifft, [(0, 4, 2)], lambda x: x, wide=True),
]
