"""The ``model`` section of a config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distnet.config.components import (
    Component,
    Factory,
    name_and_options,
    read_options,
    registered,
)
from distnet.config.user_code import load_factory, passing_data
from distnet.config.validation import Validator
from distnet.errors import Refused
from distnet.formats.hub import is_hub
from distnet.formats.networks import is_network, load_network
from distnet.formats.pickles import refuse_pickle
from distnet.urls import is_url

RESERVED = ("weights", "freeze")


@dataclass(frozen=True)
class Model(Component):
    """A model, the weights that it starts from, and its parts that training leaves as they are."""

    freeze: tuple[str, ...] = ()
    """Patterns for their names."""
    weights: str | None = None
    """An absolute path, a URL or ``hf:REPO``."""

    def as_section(self) -> dict[str, Any]:
        own = {"weights": self.weights, "freeze": list(self.freeze)}
        return super().as_section() | {key: value for key, value in own.items() if value}


def read_model(validator: Validator, section: Any, registry: Mapping[str, Factory]) -> Model:
    """A model of the zoo, one that ``FILE.py:FACTORY`` makes, or the network in a file."""
    key, name_key = ("model",), ("model", "name")
    name, options = name_and_options(validator, key, section, None)
    options = validator.settings(key, options, RESERVED, allow_others=True)
    patterns = options.pop("freeze", None)
    listed = patterns if isinstance(patterns, list | None) else [patterns]
    freeze = validator.validate((*key, "freeze"), listed, tuple[str, ...])
    weights = _read_weights(validator, options.pop("weights", None))
    is_users = file_of(name) is not None and not is_network(name)
    if is_users:
        name, factory = load_factory(validator, name_key, name)
    elif is_network(name):
        name, factory = _network(validator, name)
    elif is_hub(name):
        validator.origins.refuse(
            name_key, f"{name} holds weights. Write model: {{name: resnet18, weights: {name}}}."
        )
    else:
        name = registered(validator, name_key, name, registry)
        factory = registry[name]
    options = read_options(validator, key, options, factory, reserved=RESERVED, is_users=is_users)
    return Model(name, options, passing_data(factory) if is_users else factory, freeze, weights)


def file_of(name: str) -> Path | None:
    """The file that a model's name points to. A model of the zoo has none."""
    if is_network(name) or name.lower().endswith(".py"):
        return Path(name).expanduser()
    return Path(name.rpartition(":")[0]).expanduser() if ":" in name and not is_hub(name) else None


def _network(validator: Validator, name: str) -> tuple[str, Factory]:
    key = ("model", "name")
    path = (validator.origins[key].folder / Path(name).expanduser()).absolute()
    if not path.is_file():
        validator.origins.refuse(key, f"the model's file {path} does not exist.")

    def build(shape: tuple[int, ...], classes: int) -> Any:
        return load_network(path, shape)

    return str(path), build


def _read_weights(validator: Validator, value: Any) -> str | None:
    """Whether they exist is left to whoever loads them: a trained model no longer needs them."""
    key = ("model", "weights")
    source = validator.validate(key, value, str | None)
    if not source or is_hub(source) or is_url(source):
        return source or None
    path = str((validator.origins[key].folder / Path(source).expanduser()).resolve())
    try:
        refuse_pickle(path)
    except Refused as refusal:
        validator.origins.refuse(key, str(refusal))
    return path
