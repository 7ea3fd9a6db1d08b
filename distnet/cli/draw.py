"""``distnet draw``."""

from pathlib import Path
from typing import Annotated

import typer

from distnet.cli.arguments import AsJson, ConfigName, Overrides, Overwrite
from distnet.cli.ending import ranks
from distnet.cli.output import show_path

Out = Annotated[Path, typer.Argument(metavar="OUT.svg", help="The picture to write.")]


def draw(
    config: ConfigName,
    out: Out,
    overrides: Overrides = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw a config's network, with its layers, shapes and branches."""
    with ranks():
        from distnet.tools.drawing import draw as draw_config

        draw_config(config, out, overrides or (), overwrite=overwrite)
    show_path(out, as_json)
