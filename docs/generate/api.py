"""Replaces ``<!-- api MODULE -->`` with the signatures and docstrings of the module's names."""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MEMBERS = yaml.safe_load(Path(__file__).with_name("members.yaml").read_text("utf-8"))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"<!-- api (\S+) -->", lambda match: reference(match[1]), markdown)


def reference(name: str) -> str:
    """A library of families has a heading for each. Relatives stand together, as in the source."""
    module = importlib.import_module(name)
    if name != "distnet.functions":
        return "\n\n".join(entries(module))
    parts = []
    for title, family in inspect.getmembers(module, inspect.ismodule):
        if family.__package__ == name and hasattr(family, "__all__"):
            parts += [f"## {title.capitalize()}", prose(family), *entries(family)]
    return "\n\n".join(parts)


def entries(module: Any) -> Iterator[str]:
    items = {name: getattr(module, name) for name in module.__all__}
    callables = {name: item for name, item in items.items() if callable(item)}
    for name, item in sorted(callables.items(), key=lambda pair: place(pair[1])):
        yield f"**{name}**{parameters(item)}: {prose(item)}"
        if inspect.isclass(item):
            yield "\n".join(members(item))
        if isinstance(item, enum.EnumType):
            yield f"Its members are {', '.join(f'`{member.name}`' for member in item)}."


def members(kind: type) -> Iterator[str]:
    """Those that members.yaml lists for the class, in its order."""
    for name in MEMBERS.get(kind.__name__, []):
        member = getattr(kind, name, None)
        if inspect.isroutine(member) or isinstance(member, property):
            summary = prose(member).partition("\n\n```")[0].replace("\n\n", " ")
            yield f"- **{name}**{parameters(member)}{': ' * bool(summary)}{summary}"
        elif not isinstance(member, kind):
            yield f"- **{name}**"


def place(item: Any) -> tuple[str, int]:
    original = inspect.unwrap(getattr(item, "func", item))
    return original.__module__, inspect.getsourcelines(original)[1]


def parameters(item: Any) -> str:
    """Without annotations, and with a function that is a default by its name."""
    if isinstance(item, enum.EnumType | property):
        return ""
    if inspect.isclass(item) and not inspect.isfunction(item.__init__):
        return ""
    listed = inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters
    bare = [each.replace(annotation=each.empty) for each in listed.values() if each.name != "self"]
    text = re.sub(r"<function (\w+)\S* at \w+>", r"\1", str(inspect.Signature(bare)))
    return f"`{text}`"


def prose(item: Any) -> str:
    """The docstring with a line for each paragraph, so that no formula starts a Markdown list."""
    text, prompt, example = (inspect.getdoc(getattr(item, "func", item)) or "").partition(">>>")
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]
    return "\n\n".join([*paragraphs, *[f"```pycon\n{prompt}{example}\n```"] * bool(prompt)])
