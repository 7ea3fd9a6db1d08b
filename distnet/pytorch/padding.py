"""Finds out, by calling a PyTorch module, whether its loss changes with a batch's padding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from distnet.core import trees
from distnet.graph.node import Array
from distnet.pytorch.exporting import float_type, in_mode

# Larger models take too long on the CPU.
MAX_PARAMETERS = 10**9
# A difference of so many units in the last place is not from rounding.
ROUNDING_UNITS = 200


def loss_follows_padding(
    module: torch.nn.Module, loss_of: Callable[[Any, Any], Any], tight: Any, padded: Any
) -> bool:
    """Whether ``module``, in evaluation, has another loss for the same samples once ``padded``.

    Args:
        loss_of: Takes the module and a batch of tensors.
        tight: A batch of arrays without padding.
    """
    if sum(x.numel() for x in module.parameters()) > MAX_PARAMETERS:
        return False
    device, dtype = next(module.parameters()).device, float_type(module)

    def as_tensor(array: Array) -> torch.Tensor:
        return torch.tensor(array, device=device, dtype=dtype if array.dtype.kind == "f" else None)

    def loss(batch: Any) -> float:
        try:
            found = loss_of(module, trees.map_leaves(as_tensor, batch))
        except RuntimeError:
            # One sample alone may be shorter than a convolution's window.
            return math.nan
        return float(found.mean()) if isinstance(found, torch.Tensor) else math.nan

    with in_mode(module, is_training=False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        first, again, longer = map(loss, (tight, tight, padded))
    tolerance = ROUNDING_UNITS * torch.finfo(dtype).eps * max(abs(first), 1)
    # A loss that is random or NaN shows nothing.
    return first == again and abs(longer - first) > tolerance
