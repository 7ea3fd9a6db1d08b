"""Fills an HTML or SVG template, in which all text stays text, and writes the file."""

import re
from pathlib import Path
from typing import Any

import jinja2

from distnet.atomic import replacing
from distnet.errors import Refused

# XML allows none of these. Surrogates stand for the bytes of a file's name that are not UTF-8.
UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_destination(path: Path, *suffixes: str) -> None:
    """Refuse a name of another kind, which may be an input that was given in the wrong place."""
    if path.suffix.lower() not in suffixes:
        raise Refused(f"{path} is the file to write, so its name should end in {suffixes[0]}.")


def write_page(path: Path, template: Path, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template(template.name).render(**values)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Name another file.") from error
    with replacing(path) as partial:
        partial.write_bytes(UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", text).encode())
