"""A config's optimizer and schedule in PyTorch: AdamW, clipping, warm-up and a cosine."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class Recipe:
    """Updates ``model`` for ``steps`` steps. As in the text recipes, only matrices decay.

    Args:
        sections: A config's settings, defaults included.
    """

    def __init__(self, model: nn.Module, sections: Mapping[str, Any], steps: int) -> None:
        optimizer, schedule = sections["optimizer"], sections["schedule"]
        if (optimizer["name"], schedule["name"]) != ("adamw", "cosine"):
            raise ValueError("PyTorch's side has only AdamW with a cosine schedule.")
        self._parameters, self._clip_norm = list(model.parameters()), optimizer["clip_norm"]
        groups = [
            {"params": [x for x in self._parameters if x.ndim > 1]},
            {"params": [x for x in self._parameters if x.ndim <= 1], "weight_decay": 0.0},
        ]
        options = {key: optimizer[key] for key in ("lr", "betas", "eps", "weight_decay")}
        self._optimizer = torch.optim.AdamW(groups, **options, fused=True)
        warmup, final = schedule["warmup"], schedule["final"]
        warmup = round(warmup * steps if warmup < 1 else warmup)

        def factor(step: int) -> float:
            if step < warmup:
                return (step + 1) / warmup
            progress = (step - warmup) / max(steps - warmup, 1)
            return final + (1 - final) * (1 + math.cos(math.pi * progress)) / 2

        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._optimizer, factor)

    def step(self, loss: torch.Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, self._clip_norm, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._schedule.step()
