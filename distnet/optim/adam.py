"""Adam, and its variants that differ in weight decay or in the denominator."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.core.variable import Variable
from distnet.optim.optimizer import Factor, Optimizer
from distnet.optim.settings import Decay, Group, NonNegative, Shared

Correction = Literal["moments", "rate", "none"]
"""What makes up for the moments' start at 0. ``rate`` differs in that ``eps`` is added first."""


class AdamGroup(Group, total=False):
    betas: tuple[Decay, Decay]
    eps: NonNegative


class MomentsOptimizer(Optimizer):
    """Keeps Adam's moments. Its settings include ``betas``, ``eps`` and ``correction``."""

    keeps_largest = False
    """Whether the denominator comes from the largest second moment so far."""

    def __init__(
        self,
        parameters: Mapping[str, Variable],
        schedule: Factor | None,
        groups: Sequence[Mapping[str, Any]],
        **defaults: Any,
    ) -> None:
        super().__init__(parameters, schedule, groups, **defaults)
        self.updates = self.state["updates"] = Variable(0)
        self.means = self.zeros_for("mean", list(parameters))
        self.squares = self.zeros_for("square", list(parameters))
        self.largest = self.zeros_for("largest", list(parameters) if self.keeps_largest else [])

    def directions(self, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Add ``gradients`` to the moments, and give each ``m / (sqrt(v) + eps)``."""
        updates = self.updates + 1
        self.updates.assign(updates)
        betas = dict.fromkeys(beta for own in self.settings.values() for beta in own["betas"])
        corrections = {beta: _correction(beta, updates) for beta in betas}
        return {name: self._direction(name, x, corrections) for name, x in gradients.items()}

    def decoupled_directions(self, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`directions` plus a weight decay that has no part in the moments."""
        return {name: self.with_decay(name, x) for name, x in self.directions(gradients).items()}

    def _direction(self, name: str, gradient: Tensor, corrections: dict[float, Tensor]) -> Tensor:
        own = self.settings[name]
        first, second = own["betas"]
        mean = first * self.means[name] + (1 - first) * gradient
        square = second * self.squares[name] + (1 - second) * gradient * gradient
        self.means[name].assign(mean)
        self.squares[name].assign(square)
        if self.keeps_largest:
            square = F.maximum(square, self.largest[name])
            self.largest[name].assign(square)
        if own["correction"] == "moments":
            mean, square = mean * corrections[first], square * corrections[second]
        elif own["correction"] == "rate":
            mean = mean * (corrections[first] * F.rsqrt(corrections[second]))
        return mean / (F.sqrt(square) + own["eps"])


class Adam(MomentsOptimizer):
    """``p -= lr * m / (sqrt(v) + eps)``, as in PyTorch.

    ``m`` and ``v`` are running means of ``gradient + weight_decay * p`` and of its square, which
    decay by ``betas``. Steps that the loss scaler skips do not count in their ``correction``.
    nnabla's Adam has ``correction="rate"``.
    """

    def __init__(
        self,
        parameters: Mapping[str, Variable],
        schedule: Factor | None = None,
        *,
        lr: NonNegative = 1e-3,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: NonNegative = 1e-8,
        weight_decay: NonNegative = 0.0,
        correction: Correction = "moments",
        groups: Sequence[AdamGroup] = (),
        **shared: Unpack[Shared],
    ) -> None:
        moments = {"betas": betas, "eps": eps, "correction": correction}
        super().__init__(
            parameters, schedule, groups, lr=lr, weight_decay=weight_decay, **moments, **shared
        )

    def apply(self, gradients: dict[str, Tensor], rates: dict[str, Tensor]) -> None:
        decayed = {name: self.with_decay(name, x) for name, x in gradients.items()}
        for name, direction in self.directions(decayed).items():
            self.descend(name, rates[name] * direction)


class AMSGrad(Adam):
    """`Adam` with the largest ``v`` so far, as PyTorch's has with ``amsgrad=True``.

    nnabla's has ``correction="none"``, or ``"rate"`` with its ``bias_correction``.
    """

    keeps_largest = True


class AdamW(MomentsOptimizer):
    """``p -= lr * (m / (sqrt(v) + eps) + weight_decay * p)``, as in PyTorch.

    ``m`` and ``v`` are those of `Adam`, for the gradient alone. nnabla's has
    ``correction="rate"``, and its ``wd`` is ``weight_decay`` times the first rate.
    """

    def __init__(
        self,
        parameters: Mapping[str, Variable],
        schedule: Factor | None = None,
        *,
        lr: NonNegative = 1e-3,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: NonNegative = 1e-8,
        weight_decay: NonNegative = 1e-2,
        correction: Correction = "moments",
        groups: Sequence[AdamGroup] = (),
        **shared: Unpack[Shared],
    ) -> None:
        moments = {"betas": betas, "eps": eps, "correction": correction}
        super().__init__(
            parameters, schedule, groups, lr=lr, weight_decay=weight_decay, **moments, **shared
        )

    def apply(self, gradients: dict[str, Tensor], rates: dict[str, Tensor]) -> None:
        for name, direction in self.decoupled_directions(gradients).items():
            self.descend(name, rates[name] * direction)


def _correction(beta: float, updates: Tensor) -> Tensor:
    """``1 / (1 - beta ** updates)``, in a form that FP32 gets right for a ``beta`` near 1."""
    if beta == 0:
        return F.full((), 1)
    return 0.5 + 0.5 / F.tanh(updates * (-0.5 * math.log(beta)))
