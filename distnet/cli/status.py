"""``distnet status``."""

from typing import Annotated

import typer

from distnet.cli.arguments import AsJson
from distnet.cli.output import show_report

RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or URL: its out.")]


def status(run: RunPath, as_json: AsJson = False) -> None:
    """Tell how far a run has come.

    Its state is running, stopped, failed or finished.
    """
    from distnet.tools.status import status_of

    report = status_of(run)
    show_report(report, as_json)
