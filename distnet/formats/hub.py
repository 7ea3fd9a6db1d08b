"""Models in timm's form on the Hugging Face Hub: their weights, and what their config states."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from annotated_types import Ge, Gt, Le
from pydantic import BaseModel, ValidationError, model_validator

from distnet.errors import Refused
from distnet.extras import needing
from distnet.graph.node import Shape

if TYPE_CHECKING:
    from distnet.data.description import Description

PREFIX = "hf:"
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
WHITE = 255
MAX_CLASSES = 1_000_000
IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")

Length = Annotated[int, Ge(1)]


class Preprocessing(BaseModel, defer_build=True):
    """timm's ``pretrained_cfg``. ``mean`` and ``std`` are for pixels from 0 to 1."""

    input_size: tuple[Length, Length, Length]
    mean: tuple[float, ...]
    std: tuple[Annotated[float, Gt(0)], ...]
    crop_pct: Annotated[float, Gt(0), Le(1)] = 0.875
    tag: str = ""
    """Words with underscores between them, among which are the data sets of its training."""

    @model_validator(mode="after")
    def _one_for_each_channel(self) -> Self:
        if not len(self.mean) == len(self.std) == self.input_size[0]:
            raise ValueError("mean and std should have one value for each channel")
        return self


class Card(BaseModel, defer_build=True):
    """What a repository's config.json states, if timm wrote it."""

    architecture: str | None = None
    num_classes: Annotated[int, Ge(0), Le(MAX_CLASSES)] = 1000
    label_names: tuple[str, ...] = ()
    pretrained_cfg: Preprocessing | None = None

    def model_input(self) -> tuple[Shape, Description]:
        """The shape that the model takes, which is the centre of the image that is described."""
        from distnet.data.description import VERSION, Description

        stated = self.pretrained_cfg
        assert stated is not None
        channels, *sides = stated.input_size
        names, classes = self.label_names, self.num_classes
        if not names and "in1k" in stated.tag.split("_"):
            names = tuple(IMAGENET_CLASSES.read_text("utf-8").splitlines())
        return (*sides, channels), Description(
            shape=(*(math.floor(side / stated.crop_pct) for side in sides), channels),
            class_names=names if len(names) == classes else tuple(map(str, range(classes))),
            mean=WHITE * np.array(stated.mean, np.float32),
            std=WHITE * np.array(stated.std, np.float32),
            recipe={"version": VERSION},
        )


@dataclass(frozen=True)
class Repository:
    weights: Path
    card: Card


def is_hub(source: str) -> bool:
    return source.lower().startswith(PREFIX)


def download(source: str, *, refresh: bool = False) -> Repository:
    """The repository ``hf:OWNER/NAME[@REVISION]``. The Hub is not asked for what is cached."""
    weights = _file(source, WEIGHTS, refresh)
    if weights is None:
        raise Refused(
            f"{source} has no {WEIGHTS}. If it has a .bin or .pth file, download that and name it "
            "instead, to be told how to convert it."
        )
    return Repository(weights, read_card(_file(source, CONFIG, refresh), source))


def copied_repository(folder: Path) -> Repository | None:
    """The repository in a local folder, if that holds one."""
    if not ((folder / WEIGHTS).is_file() and (folder / CONFIG).is_file()):
        return None
    return Repository(folder / WEIGHTS, read_card(folder / CONFIG, str(folder)))


def read_card(path: Path | None, source: str) -> Card:
    try:
        return Card.model_validate_json(path.read_bytes()) if path else Card()
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise Refused(f"The {CONFIG} of {source} cannot be used: {problem}.") from error


def _file(source: str, name: str, refresh: bool) -> Path | None:
    """The cached copy of a file, or None if there is no such file. The library locks its cache."""
    with needing("hub", source):
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source[len(PREFIX) :].strip().lstrip("/").partition("@")
    try:
        cached = try_to_load_from_cache(repository, name, revision=revision or None)
        if cached is not None and not refresh:
            # Anything but a path stands for a file that is known not to exist.
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.HFValidationError as error:
        raise Refused(
            f"{source} should name a repository, as in hf:timm/resnet18.a1_in1k."
        ) from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise Refused(
            f"{source} is not on the Hugging Face Hub. Check its name, or set HF_TOKEN if it is "
            "private or gated."
        ) from error
    except Exception as error:
        is_local = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_local:
            return None
        # The errors of the library's HTTP client differ from one version to the next.
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise Refused(
            f"{source} is not in the cache, and downloading it did not work: {reason}.\n"
            "Run distnet fetch on a host that reaches the Hub and shares this one's HF_HOME."
        ) from error
