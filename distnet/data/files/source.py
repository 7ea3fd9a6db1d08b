"""What a reader is told, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distnet.data.description import VERSION, Description, Target
from distnet.data.history import Method
from distnet.data.samples import Samples
from distnet.errors import Refused
from distnet.graph.node import Array

Recipe = Mapping[str, Any]
"""How files become inputs. Every reader's has the inputs' ``shape``, and most have more."""

NAMING_KEYS = ("inputs", "labels", "groups")
NAMES_SHOWN = 12


class Unclear(Refused):
    """A file that can be read in several ways. ``key: guess`` is the likeliest of them."""

    def __init__(self, message: str, key: str, guess: Any) -> None:
        super().__init__(message)
        self.key, self.guess = key, guess


@dataclass(frozen=True)
class Keys:
    """The keys of the ``data`` section that readers look at. docs/data.md explains them."""

    inputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    groups: str | None = None
    target: Target | None = None
    size: int | tuple[int, int] | str | None = None
    channels: int | str | None = None
    per_file: bool | None = None
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    header: int | bool | None = None
    encoding: str | None = None
    folder: str | None = None
    sheet: str | None = None
    recipe: Recipe = field(default_factory=dict)
    """What has been learned already, from the training part or by a saved model."""
    labelled: bool = True
    version: int = VERSION
    """The rules to read by. No config sets it: a run or a model keeps those that it began with."""

    def trained(self, key: str) -> Any:
        """The value of a key for the table that the recipe was learned from, given or found."""
        return self.recipe.get("keys", {}).get(key)

    def refuse_others(self, place: str, *used: str) -> None:
        """Refuse the keys that a reader would pass over, so that none seems to have had effect."""
        for key, value in vars(self).items():
            is_general = key in ("target", "encoding", "recipe", "labelled", "version")
            if value not in (None, ()) and key not in used and not is_general and not self.recipe:
                raise Refused(f"data.{key} has no meaning for {place}. Leave it out.")


class Source(ABC):
    """The samples in some files, before anything is learned from them."""

    labels: Array | None = None
    """(N,) or (N, K), numbers or text as the files have them. Masks come from `masks`."""
    label_names: tuple[str, ...] = ()
    """The names of the K columns."""
    target: Target | None = None
    """The target, where the layout of the files decides it."""
    classes: Mapping[str, str] | Sequence[str] = ()
    """Each class's name by the label that stands for it, where the files say so."""
    ignored: tuple[str, ...] = ()
    """The values in masks that the files declare to mean unlabelled."""
    is_voc: bool = False
    """Whether the files lie as those of Pascal VOC do, whose masks have a value for void."""
    groups: Array | None = None
    held_out: Array | None = None
    """For each sample its part, as `parts` numbers them, if the files have parts of their own."""
    is_remote: bool = False
    """Whether reading a sample that has no file of its own takes a request to a server."""
    is_computed: bool = False
    """Whether a user's code makes the samples, which may take long and be random."""
    lists_labels: bool = False
    """Whether such code lists the labels, so that the start need not make every sample."""
    description: Description | None = None
    """What was learned when the samples were packed."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """Where the user finds a sample's label."""

    @abstractmethod
    def learn(self, rows: Array) -> Recipe:
        """The recipe that suits these training samples."""

    @abstractmethod
    def inputs(self, recipe: Recipe) -> Samples:
        """All samples, by a recipe that may come from another kind of source."""

    def masks(self, recipe: Recipe) -> Samples:
        """Whole numbers as the files have them, place by place with the inputs."""
        raise Refused(f"{self.place(0)} has no mask. Set data.labels to where the masks are.")

    def files(self, masks: bool = False) -> Sequence[Sequence[str]] | None:
        """The files of each sample's input, or of its mask, if samples have files of their own."""
        return None

    def ids(self) -> Mapping[str, Array]:
        """A table's id columns, by name, as they are typed. Predictions carry them."""
        return {}

    def columns(self) -> Mapping[str, Array] | None:
        """A table's columns that may be inputs, by name, as float64 or as text."""
        return None

    def stored_identities(self) -> tuple[Method, Array, tuple[str, ...]] | None:
        """The method, hashes and columns by which the samples were identified for packing."""
        return None


def version_of(recipe: Recipe) -> int:
    """The version of the rules that a recipe was learned by. The first release recorded none."""
    return int(recipe.get("version", 1))


def spread(rows: Array, most: int) -> Array:
    """At most ``most`` of the rows, from first to last."""
    return rows if len(rows) <= most else rows[np.arange(most) * (len(rows) - 1) // (most - 1)]


def listed(names: Iterable[object]) -> str:
    """Names for a message, which stays short."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - NAMES_SHOWN:,} more" if len(texts) > NAMES_SHOWN else ""
    return ", ".join(texts[:NAMES_SHOWN]) + more
