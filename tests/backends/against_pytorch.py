"""Measures a compiled function, and its gradients, against PyTorch's in float64."""

import numpy as np
import torch

import distnet as dn
from distnet.core.context import PRECISIONS


def relative_errors(ours, theirs, arrays, draw_incoming, precision):
    """The L2 errors of the value and of each gradient, for a random incoming one."""

    def both(array):
        tensor = dn.tensor(array, PRECISIONS[precision])
        return tensor, torch.tensor(tensor.numpy().astype(np.float64), requires_grad=True)

    inputs, references = zip(*map(both, arrays), strict=True)
    expected = theirs(*references)
    weights, reference_weights = both(draw_incoming(size=expected.shape))
    expected_gradients = torch.autograd.grad(expected, references, reference_weights)

    def weighted_sum(inputs, weights):
        value = ours(*inputs)
        return (value * weights).sum(), value

    with dn.using(precision=precision):
        (_, value), gradients = dn.jit(dn.value_and_grad(weighted_sum))(list(inputs), weights)
    wanted = [x.detach().numpy() for x in (expected, *expected_gradients)]
    return np.array(
        [
            np.linalg.norm(found.numpy().astype(np.float64) - right) / np.linalg.norm(right)
            for found, right in zip((value, *gradients), wanted, strict=True)
        ]
    )
