"""``distnet report``."""

from pathlib import Path
from typing import Annotated

import typer

from distnet.cli.arguments import AsJson, Overwrite
from distnet.cli.output import show_path

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="The folders or URLs of runs.")]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="F.html",
        help="The page. By default report.html, in the folder of a single local run or else here.",
    ),
]


def report(
    runs: Runs, out: Out = None, as_json: AsJson = False, overwrite: Overwrite = False
) -> None:
    """Write one HTML page about a run, or about several overlaid.

    It has scores, curves, the time of each rank, the confusion matrix and the worst mistakes, and
    needs no other file and no network.
    """
    from distnet.tools.report import write_report

    path = write_report(runs, out, overwrite=overwrite)
    show_path(path, as_json)
