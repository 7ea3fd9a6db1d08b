"""Both passes of attention are cuDNN's fused kernels, and give what the expansion gives."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.comm.programs import load_program
from distnet.core.jit import plan_step
from tests.variants import VARIANTS

SAMPLES, HEADS, SIZE = 2, 3, 64


def gradients_and_calls(device, precision, operands, **options):
    def squares(variables):
        return (F.attention(*variables, **options).astype(dn.DType.float32) ** 2).sum()

    with dn.using(device=device, precision=precision):
        variables = [dn.Variable(operand) for operand in operands]

        def step():
            _, gradients = dn.value_and_grad(squares)(variables)
            for variable, gradient in zip(variables, gradients, strict=True):
                variable.assign(gradient.astype(variable.dtype))

        program = load_program(device, plan_step(step))
        program.run()
        calls = [launch.name for launch in program.plan.launches if launch.call]
        return [variable.numpy() for variable in variables], calls


@pytest.mark.parametrize(
    ("queries", "keys", "options", "offset"),
    [
        pytest.param(197, 197, {}, 0, id="plain"),
        pytest.param(70, 70, {"causal": True}, 0, id="causal"),
        pytest.param(64, 64, {"mask": np.arange(64) % 3 > 0}, 0, id="masked"),
        pytest.param(192, 192, {}, 32, id="scores far below zero"),
        pytest.param(1, 128, {}, 32, id="one query, far below zero"),
    ],
)
def test_cuda_fuses_both_passes(queries, keys, options, offset):
    gpu, random = VARIANTS["cuda"].open(), np.random.default_rng(0)
    query, key, value = (
        random.standard_normal((SAMPLES, HEADS, length, SIZE)) for length in (queries, keys, keys)
    )
    query[..., 0], key[..., 0] = offset, -offset
    operands = [x.astype(np.float16).astype(np.float32) for x in (query, key, value)]
    wanted, _ = gradients_and_calls(dn.device("cpu"), "fp32", operands, **options)
    found, calls = gradients_and_calls(gpu, "fp16", operands, **options)
    assert calls == ["cuDNN attention"] * 2
    tolerance = 0.1 if offset else 0.02
    for own, exact in zip(found, wanted, strict=True):
        assert np.linalg.norm(own - exact) < tolerance * np.linalg.norm(exact)
