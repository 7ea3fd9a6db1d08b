"""``distnet status``."""

from typing import Annotated

import typer

from distnet.cli.arguments import AsJson
from distnet.cli.output import show_report

RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or URL: its out.")]


def status(run: RunPath, as_json: AsJson = False) -> None:
    """Tell whether a run is running, stopped, failed or finished, and how far it has come."""
    from distnet.train.status import status_of

    report = status_of(run)
    show_report(report, as_json)
