"""Building a saved model again, without letting its file choose code to run or files to read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distnet.comm.discovery import announced_rank
from distnet.config.loading import read_file
from distnet.config.model_section import file_of, read_model
from distnet.config.origins import Origin, Origins
from distnet.config.validation import Validator
from distnet.errors import Refused
from distnet.graph.node import Shape
from distnet.nn import Module
from distnet.runs.logs import tell


def rebuild(
    section: Any,
    shape: Shape,
    classes: int,
    source: str,
    config_path: Path | None = None,
    factory: str | None = None,
) -> tuple[Module, dict[str, Any]]:
    """The model of the ``section`` stored in ``source``, and the section as it has been used.

    Only a name of the zoo is taken on the file's word. Code or a network's file has to be named
    by the caller, as ``factory``, or by the run's config, which a user can read and edit.
    """
    from distnet.models import MODELS

    if factory is None and not (isinstance(section, Mapping) and "name" in section):
        raise Refused(
            f"{source} does not name its model, which was given from Python. Name a function that "
            "makes it, as in --model net.py:make_model."
        )
    stored = dict(section) if isinstance(section, Mapping) else {}
    options = {key: value for key, value in stored.items() if key not in ("weights", "freeze")}
    folder = Path.cwd()
    if factory is not None:
        options["name"] = factory
    elif file_of(str(options["name"])):
        options["name"] = _named_by_config(str(options["name"]), source, config_path)
        folder = config_path.parent if config_path else folder
    read = read_model(Validator(Origins(Origin(source, folder)), {}), options, MODELS)
    try:
        model = read.build(shape, classes)
    except ValueError as error:
        raise Refused(f"{source}: {error}") from error
    if not isinstance(model, Module):
        raise Refused(f"{read.name} should give an nn.Module, not {type(model).__name__}.")
    return model, read.as_section()


def _named_by_config(stored: str, source: str, config_path: Path | None) -> str:
    values = read_file(config_path)[0] if config_path else None
    section = values.get("model") if isinstance(values, Mapping) else None
    name = section.get("name") if isinstance(section, Mapping) else section
    if config_path is None or not isinstance(name, str):
        raise Refused(
            f"{source} was made by {stored}, and distnet runs or opens nothing that only a model's "
            f"file names. Give the run's folder or, if you trust it, add --model {stored}."
        )
    if (file := file_of(name)) and not (config_path.parent / file).is_file():
        raise Refused(
            f"{source} was made by {name}, but {file} is no longer there. Give its new place with "
            f"--model, or as model.name in the run's {config_path.name}."
        )
    tell(f"Building the model from {name}, as the run's config says.", announced_rank())
    return name
