"""Small random models against transformers, in FP32."""

import numpy as np
import pytest

from benchmarks.parity import TOLERANCE, Pair, logit_error, training_losses
from tests.huggingface.small import LLAMA3, MODELS, VARIANTS, edited


@pytest.mark.parametrize("name", [*MODELS, *VARIANTS])
def test_logits_match(name, folder_of):
    assert logit_error(Pair.open(str(folder_of(name)))) < TOLERANCE / 10


@pytest.mark.parametrize("name", MODELS)
def test_the_losses_of_twenty_steps_match(name, folder_of):
    ours, theirs = training_losses(Pair.open(str(folder_of(name))), steps=20, lr=1e-3)
    np.testing.assert_allclose(ours, theirs, rtol=TOLERANCE)


def test_the_spelling_of_transformers_4_gives_the_same_logits(folder_of, tmp_path):
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    old = {"rope_scaling": scaling, "rope_theta": 500, "torch_dtype": "float32"}
    llama = edited(folder_of("llama3"), tmp_path / "a", ["rope_parameters", "head_dim"], **old)
    qwen = edited(folder_of("qwen2"), tmp_path / "b", ["rope_parameters", "layer_types"])
    for folder in (llama, qwen):
        assert logit_error(Pair.open(str(folder))) < TOLERANCE / 10
