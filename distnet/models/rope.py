"""The frequencies of rotary position embeddings (RoPE), and their scalings for longer texts."""

import math
from dataclasses import dataclass

import numpy as np

from distnet.graph.node import Array


@dataclass(frozen=True, kw_only=True)
class Rope:
    """RoPE (Su et al., 2021). A ``factor`` above 1 slows all rotations alike: linear scaling."""

    base: float = 10_000.0
    factor: float = 1.0
    amplitude: float = 1.0
    """What rotated queries and keys are each multiplied by."""

    def frequencies(self, head_size: int) -> Array:
        """The angle by which each pair of channels turns a position, ``(head_size / 2,)``."""
        plain = self.base ** -(np.arange(0, head_size, 2) / head_size)
        slowed = np.clip(self._slowed_share(plain), 0, 1)
        return (plain * (1 - slowed) + plain / self.factor * slowed).astype(np.float32)

    def _slowed_share(self, plain: Array) -> Array:
        return np.ones_like(plain)


@dataclass(frozen=True, kw_only=True)
class Llama3Rope(Rope):
    """Llama 3's scaling, which blends by the turns that a pair makes in the original length.

    Pairs with fewer than ``slow_turns`` are slowed, and those with more than ``fast_turns`` kept.
    """

    original_length: int
    slow_turns: float
    fast_turns: float

    def _slowed_share(self, plain: Array) -> Array:
        turns = plain * self.original_length / math.tau
        return (self.fast_turns - turns) / (self.fast_turns - self.slow_turns)


@dataclass(frozen=True, kw_only=True)
class YarnRope(Rope):
    """YaRN (Peng et al., 2023), which blends between the same limits by a pair's index."""

    original_length: int
    slow_turns: float
    fast_turns: float
    rounds_limits: bool = True

    def _slowed_share(self, plain: Array) -> Array:
        pairs = len(plain)
        first, last = (
            pairs * math.log(self.original_length / (math.tau * turns), self.base)
            for turns in (self.fast_turns, self.slow_turns)
        )
        if self.rounds_limits:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        return (np.arange(pairs) - first) / (last - first or 1)
