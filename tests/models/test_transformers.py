"""The zoo's transformers from scratch. tests/huggingface compares them with transformers."""

import math

import numpy as np
import pytest

import distnet as dn
from distnet import models

SMALL = {"layers": 2, "heads": 4, "width": 32}
NANOGPT = {"layers": 6, "heads": 6, "width": 384, "bias": False, "gelu": "exact"}


@pytest.mark.parametrize(
    ("name", "length", "classes", "options", "expected"),
    [
        ("gpt2", 1024, 50_257, {}, 124_439_808),
        ("gpt2", 256, 65, NANOGPT, 10_745_088),
        ("bert", 512, 2, {}, 109_483_778),
        (
            "llama",
            8,
            32_000,
            {"layers": 32, "heads": 32, "width": 4096, "hidden": 11_008},
            6_738_415_616,
        ),
    ],
)
def test_the_published_models_have_their_sizes(name, length, classes, options, expected):
    parameters = models.MODELS[name]((length,), classes, **options).parameters()
    assert sum(math.prod(x.shape) for x in parameters.values()) == expected


def test_gpt2_starts_with_smaller_weights_at_the_end_of_each_branch():
    model = models.gpt2((64,), 100, layers=8, heads=2, width=64)
    for name, value in model.state().items():
        if value.ndim == 2:
            assert value.std() == pytest.approx(0.005 if "c_proj" in name else 0.02, rel=0.05), name


@pytest.mark.parametrize(
    ("name", "options"), [("gpt2", {}), ("llama", {"kv_heads": 2, "window": 3})]
)
def test_packed_documents_get_the_logits_that_they_get_alone(name, options):
    model = models.MODELS[name]((9,), 20, **SMALL, **options)
    tokens = dn.tensor(np.random.default_rng(0).integers(0, 20, (1, 9), np.int32))
    packed = model(tokens, dn.tensor([[4, 5]])).numpy()
    alone = np.concatenate([model(tokens[:, :4]).numpy(), model(tokens[:, 4:]).numpy()], axis=1)
    np.testing.assert_allclose(packed, alone, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "shape", "options", "expected"),
    [
        ("gpt2", (8, 8, 1), {}, "gpt2 takes text"),
        ("gpt2", (8,), {"heads": 5}, r"heads \(5\) should divide width \(32\)"),
        ("gpt2", (8,), {"vocabulary": 10}, r"\(10\) is smaller than the tokenizer's \(20\)"),
        ("bert", (8,), {"max_length": 4}, r"max_length \(4\) is less than the data's length"),
        ("llama", (8,), {"kv_heads": 3}, r"kv_heads \(3\) should divide heads \(4\)"),
        ("llama", (8,), {"heads": 32}, "RoPE needs heads of an even size"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(name, shape, options, expected):
    with pytest.raises(ValueError, match=expected):
        models.MODELS[name](shape, 20, **SMALL | options)


def test_more_tokens_than_positions_are_refused():
    with pytest.raises(ValueError, match=r"length of up to 8, not \(1, 9\)"):
        models.gpt2((8,), 20, **SMALL)(dn.tensor(np.zeros((1, 9), np.int32)))
