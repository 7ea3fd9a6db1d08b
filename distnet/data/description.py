"""What a model has to know of its data: how inputs are prepared, and what outputs mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from distnet.errors import Refused
from distnet.graph.node import Array, Shape

VERSION = 2
"""Today's rules for reading, splitting and preprocessing. Those of the first release are 1."""

Target = Literal["class", "multilabel", "number", "mask"]


@dataclass(frozen=True, eq=False)
class Description:
    """All that is learned from the training part. A saved model holds it.

    ========== ========================== ========================
    ``target`` Labels of N samples        ``class_names``
    ========== ========================== ========================
    class      (N,) int32                 the classes
    multilabel (N, K) uint8, 0 or 1       the K labels
    number     (N, K) float32, as given   the K quantities
    mask       (N, *spatial) uint8, int32 the classes
    token      (N, length) int32          none
    ========== ========================== ========================
    """

    shape: Shape
    """One input as it is read, channels last, with 0 for an axis along which they differ."""
    class_names: tuple[str, ...]
    mean: Array
    """float32 in the inputs' own units: one for each channel, or a whole sample."""
    std: Array
    target: Target | Literal["token"] = "class"
    target_mean: tuple[float, ...] = ()
    """For numbers, which a model learns with this mean at 0 and ``target_std`` at 1."""
    target_std: tuple[float, ...] = ()
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """How the reader turns files into inputs, in JSON's types."""
    patch: Shape = ()
    """The lengths of the window through which a model sees an input, unless it sees the whole."""
    has_unlabelled: bool = False
    """Whether masks may hold the number `classes`, at places that count in no loss or score."""
    ignored_class: int | None = None
    """The class that training's ``loss.ignore_label`` named, which is never predicted."""

    @property
    def classes(self) -> int:
        """The number of a model's outputs for a sample, or for each place of it."""
        return (
            self.recipe["text"]["vocabulary"] if self.target == "token" else len(self.class_names)
        )

    @property
    def label_target(self) -> Target:
        """``target``, for the readers of arrays with labels, which a language model lacks."""
        if self.target == "token":
            raise Refused("This model predicts tokens, so it takes only text.")
        return self.target

    @property
    def is_text(self) -> bool:
        """Whether the inputs are tokens. ``recipe["text"]`` then holds the tokenizer."""
        return "text" in self.recipe

    @property
    def is_from_files(self) -> bool:
        """False for a known data set or an imported model, whose labels count from 0."""
        return bool(self.recipe.keys() - {"version"})

    @property
    def has_masks(self) -> bool:
        """Whether there is a label for each place of an input."""
        return self.target == "mask"

    @property
    def label_values(self) -> tuple[str, ...]:
        """What stands for each class in the files."""
        counted = map(str, range(self.classes))
        return tuple(self.recipe.get("values", self.class_names) if self.is_from_files else counted)

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "mean": self.mean.tolist(), "std": self.std.tolist()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            shape=tuple(stored["shape"]),
            class_names=tuple(stored["class_names"]),
            mean=np.array(stored["mean"], np.float32),
            std=np.array(stored["std"], np.float32),
            target=stored.get("target", "class"),
            target_mean=tuple(stored.get("target_mean", ())),
            target_std=tuple(stored.get("target_std", ())),
            recipe=stored.get("recipe", {}),
            patch=tuple(stored.get("patch", ())),
            has_unlabelled=stored.get("has_unlabelled", False),
            ignored_class=stored.get("ignored_class"),
        )
