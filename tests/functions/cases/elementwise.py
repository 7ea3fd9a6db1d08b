"""Elementwise functions, activations, rounding, clipping and quantizers."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as T

import distnet as dn
from distnet import functions as F
from tests.functions.cases.case import (
    IMAGES,
    INF,
    NAN,
    Case,
    M,
    X,
    between,
    channels_first,
    edge,
    given,
    positive,
    same_name,
    truths,
    with_gradient_of,
)

UNBOUNDED = "exp expm1 sin cos sinh cosh tanh atan asinh erf sinc elu selu silu softplus leaky_relu"
DOMAINS = {
    **dict.fromkeys(UNBOUNDED.split(), M),
    **dict.fromkeys(["log", "log2", "log1p", "sqrt", "rsqrt"], positive(*M)),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], between(-0.9, 0.9, *M)),
    "acosh": between(1.1, 9, *M),
}
EXTREMES = given(-INF, -1, 0, 1, INF, NAN)
HALVES = given(-2.5, -1.5, -0.5, -0.25, 0, 0.5, 0.75, 1.5, 2.5, 3, 1000.5, -INF, INF)


def at_extremes(name):
    """Values only, since libraries differ on the slope at a pole."""
    ours, theirs = getattr(F, name), same_name(name).reference
    return edge(f"{name} of extremes", ours, [EXTREMES], lambda x: theirs(x.detach()))


def away_from_zero(x):
    return x.sign() * (x.abs() + 0.5).floor()


def gradient_changed(change):
    """The identity, with ``change`` applied to its gradient."""

    def reference(x):
        y = x.clone()
        y.register_hook(change)
        return y

    return reference


def shrunk(x, limit, axis=None):
    return x * limit / x.norm(dim=axis, keepdim=True).clamp(min=limit)


def fixed_point(name, low, high, step, **options):
    def reference(x):
        clipped = x.clamp(low, high)
        source = clipped if options.get("clip_gradient", True) else x
        return with_gradient_of(away_from_zero(clipped / step) * step, source)

    ours = partial(F.fixed_point_quantize, step=step, **options)
    steps = given(*np.arange(-20, 21) * step / 2, *np.linspace(-3, 3, 14))
    return Case(f"fixed_point_quantize {name}", ours, [steps], reference, smooth=False)


def pow2(name, values, passes, **options):
    """``values`` and ``passes`` are the results for the inputs below, and where gradients pass."""
    inputs = given(-5, -2.5, -0.75, -0.125, 0, 0.34, 0.36, 0.7, 0.72, 1, 2.8, 2.9)

    def reference(x):
        return with_gradient_of(torch.tensor(values), x * torch.tensor(passes))

    ours = partial(F.pow2_quantize, **options)
    return Case(f"pow2_quantize {name}", ours, [inputs], reference, smooth=False)


def nearest_of_four_powers(weight):
    levels = torch.tensor([1, -1, 0.5, -0.5, 0.25, -0.25, 0.125, -0.125, 0], dtype=weight.dtype)
    return with_gradient_of(levels[(weight[..., None] - levels).abs().argmin(-1)], weight)


def inq(function, inputs, reference):
    """The schedule fixes all weights at once, and the largest is nearest to 1."""

    def ours(*inputs):
        with dn.using(training=True):
            return function(*inputs, F.InqState.of(inputs[-1].shape), schedule=[0])

    def theirs(*inputs):
        return reference(*inputs[:-1], nearest_of_four_powers(inputs[-1]))

    return Case(function.__name__, ours, inputs, theirs, smooth=False)


CASES = [
    *[same_name(name, domain) for name, domain in DOMAINS.items()],
    *[at_extremes(name) for name in DOMAINS if name != "silu"],
    *[same_name(name, (0, 3), note="of nothing") for name in ("exp", "elu", "sinc", "round")],
    same_name("tan", (), note="with no axes"),
    same_name("abs", M, note="as a function"),
    same_name("atan2", M, (7,)),
    edge(
        "atan2 on the axes",
        F.atan2,
        [given(0, 0, 1, -1, 1), given(1, -1, 0, 0, -INF)],
        lambda y, x: torch.atan2(y, x).detach(),
    ),
    same_name("sinc", given(-0.08, -1e-3, 0, 0.03, 0.079, 0.081), note="near zero"),
    Case("sinc unnormalized", partial(F.sinc, normalized=False), [M], lambda x: x.sin() / x),
    *[same_name(name, EXTREMES) for name in ("isnan", "isfinite")],
    same_name("sign", given(-INF, -2, 0, 3), smooth=False),
    *[
        same_name(name, given(1, 2, 3), given(3, 2, 1), smooth=False)
        for name in ("maximum", "minimum")
    ],
    same_name("where", truths(4, 1), M, (7,)),
    Case(
        "stop_gradient",
        lambda x: x * F.stop_gradient(x),
        [M],
        lambda x: x * x.detach(),
        smooth=False,
    ),
    # Activations
    same_name("relu", M),
    *[
        same_name(name, given(-1, 0, 2), note="at its kink", smooth=False)
        for name in ("relu", "leaky_relu", "elu")
    ],
    *[
        same_name(name, given(-200, -3, 0, 0.5, 200), note="of large values")
        for name in ("sigmoid", "silu", "softplus")
    ],
    same_name("elu", given(-200, -1e-3, 200), note="of large values"),
    Case("elu with alpha", partial(F.elu, alpha=0.4), [M], partial(T.elu, alpha=0.4)),
    Case("swish", F.swish, [M], T.silu),
    Case("prelu by channel", F.prelu, [IMAGES, (3,)], channels_first(T.prelu)),
    Case("prelu with one slope", F.prelu, [M, (1,)], T.prelu),
    Case("gelu", F.gelu, [given(-30, *np.linspace(-5, 5, 41), 30)], T.gelu),
    Case(
        "gelu by tanh",
        lambda x: F.gelu(x, "tanh"),
        [given(-30, *np.linspace(-5, 5, 41), 30)],
        lambda x: T.gelu(x, approximate="tanh"),
    ),
    Case("softmax", F.softmax, [M], lambda x: x.softmax(-1)),
    Case(
        "softmax of large values",
        F.softmax,
        [given(1000, 999, -np.inf)],
        lambda x: x.softmax(0),
        smooth=False,
    ),
    Case("log_softmax", lambda x: F.log_softmax(x, 1), [X], lambda x: x.log_softmax(1)),
    Case("softmax of one", F.softmax, [(3, 1)], lambda x: x.softmax(-1)),
    Case("softmax of no rows", F.softmax, [(0, 3)], lambda x: x.softmax(-1)),
    # Rounding and clipping
    *[same_name(name, HALVES, smooth=False, finite=False) for name in ("floor", "ceil", "round")],
    edge("round away from zero", partial(F.round, halves="away"), [HALVES], away_from_zero),
    Case(
        "straight_through",
        lambda x: F.straight_through(F.floor(x), x),
        [M],
        lambda x: with_gradient_of(x.floor(), x),
        smooth=False,
    ),
    edge("clip", lambda x: F.clip(x, -1, 2), [given(-INF, -1, 0, 2, 3)], lambda x: x.clip(-1, 2)),
    Case("clip from above", lambda x: F.clip(x, high=0), [M], lambda x: x.clip(max=0)),
    Case("clip by tensors", F.clip, [M, between(-1, 0, 7), between(0.1, 1, 4, 1)], torch.clip),
    Case("clip_by_norm", lambda x: F.clip_by_norm(x, 2.5, 1), [M], lambda x: shrunk(x, 2.5, 1)),
    Case("clip_by_norm of zeros", lambda x: F.clip_by_norm(x, 1), [given(0, 0)], lambda x: x),
    Case(
        "clip_grad_by_value",
        lambda x: F.clip_grad_by_value(x, -0.5, 1),
        [M],
        gradient_changed(lambda dy: dy.clip(-0.5, 1)),
        smooth=False,
    ),
    Case(
        "clip_grad_by_norm",
        lambda x: F.clip_grad_by_norm(x, 2, 1),
        [M],
        gradient_changed(lambda dy: shrunk(dy, 2, 1)),
        smooth=False,
    ),
    Case(
        "clip_grad_by_norm always, with a row of zeros",
        lambda x: F.clip_grad_by_norm(x, 9, 1, always=True)[1:],
        [M],
        lambda x: gradient_changed(lambda dy: 9 * T.normalize(dy))(x)[1:],
        smooth=False,
    ),
    # Quantizers
    fixed_point("signed", -1.75, 1.75, 0.25, bits=4),
    fixed_point("unsigned", 0, 0.875, 0.125, bits=3, signed=False),
    fixed_point("with all gradients", -0.5, 0.5, 0.5, bits=2, clip_gradient=False),
    pow2("of 8 bits", [-2, -2, -1, -0.125, 0, 0.25, 0.5, 0.5, 1, 1, 2, 2], [0, *[1] * 10, 0]),
    pow2(
        "unsigned",
        [0, 0, 0, 0, 0, 0, 0.5, 0.5, 1, 1, 1, 1],
        [0, 0, 0, 0, *[1] * 6, 0, 0],
        bits=2,
        max_exponent=0,
        signed=False,
    ),
    pow2(
        "without zero",
        [-2, -2, -1, -1, 1, 1, 1, 1, 1, 1, 2, 2],
        [1] * 12,
        bits=2,
        with_zero=False,
        clip_gradient=False,
    ),
    inq(F.inq_quantize, [between(-1.2, 1.2, 5, 7)], lambda weight: weight),
    inq(F.inq_linear, [M, between(-1.2, 1.2, 5, 7)], T.linear),
    inq(F.inq_conv, [IMAGES, between(-1.2, 1.2, 4, 2, 2, 3)], channels_first(T.conv2d)),
]
