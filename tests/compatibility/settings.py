"""The commands' arguments and the config's keys, as lines."""

import json
from typing import Literal, get_args, get_origin

import typer

from distnet.cli import app
from distnet.config.loading import shipped_configs
from distnet.config.schema import config_schema


def command_lines():
    program = typer.main.get_command(app)
    yield from (f"command distnet {flag}" for option in program.params for flag in option.opts)
    for name, command in program.commands.items():
        place = f"command distnet {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        names = [
            f"{x.name}{'_list' * (x.nargs != 1)}{'=None' * (not x.required)}" for x in arguments
        ]
        names += [f"{'*, ' * (not row)}{x.name}" for row, x in enumerate(required(options))]
        yield f"{place}({', '.join(names)})"
        for option in options:
            for flag in option.opts:
                yield f"{place} {flag}" + ("" if option.is_flag else f" VALUE = {option.default}")
                yield from (f"{place} {flag} {choice}" for choice in choices(option))


def choices(option):
    annotation = option.type_descriptor.annotation
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def required(options):
    return [option for option in options if option.required]


def config_lines():
    schema = config_schema()
    yield from (f"config {name} ships" for name in shipped_configs())
    for key, setting in schema["properties"].items():
        yield from _lines(f"config {key}", setting, schema["definitions"])
    for name, definition in schema["definitions"].items():
        if "." in name:
            needed = definition["required"]
            yield f"config {name.replace('.', ':')}({'*, ' * bool(needed)}{', '.join(needed)})"
            yield from _lines(f"config {name.replace('.', ':')}", definition, schema["definitions"])


def _lines(place, schema, definitions):
    """A key with its default, the words that it takes, and its own keys."""
    if schema is True:
        return
    if "default" in schema:
        yield f"{place} = {json.dumps(schema['default'])}"
    elif "properties" not in schema:
        yield place
    yield from _contents(place, schema, definitions)


def _contents(place, schema, definitions):
    if (name := schema.get("$ref", ".").rpartition("/")[2]) and "." not in name:
        yield from _contents(place, definitions[name], definitions)
    for choice in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{place} takes {json.dumps(choice)}"
    for key, setting in schema.get("properties", {}).items():
        yield from _lines(f"{place}.{key}", setting, definitions)
    for inner in [*schema.get("anyOf", []), schema.get("items")]:
        if isinstance(inner, dict):
            yield from _contents(place, inner, definitions)
