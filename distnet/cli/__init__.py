"""The ``distnet`` command: arguments in, one call, output out.

A command is a function in a file of its own, and a line below. It imports what it calls inside
its body, so that ``--help`` and the other commands do not wait for that.
"""

import gc
import sys
from typing import Annotated, NoReturn

import typer

from distnet import __version__
from distnet.cli import (
    check,
    convert,
    doctor,
    draw,
    fetch,
    generate,
    init,
    pack,
    predict,
    report,
    run,
    schema,
    status,
    time,
    train,
)
from distnet.cli.ending import exit_code
from distnet.cli.eval import evaluate
from distnet.cli.output import show
from distnet.cli.streams import guard_streams
from distnet.garbage import OBJECTS_PER_COLLECTION

# Plain help keeps rich, which is slow to import, out of it.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(train.train)
app.command()(init.init)
app.command()(check.check)
app.command(context_settings={"ignore_unknown_options": True})(run.run)
app.command("eval")(evaluate)
app.command()(predict.predict)
app.command()(generate.generate)
app.command()(status.status)
app.command()(report.report)
app.command()(time.time)
app.command()(draw.draw)
app.command()(pack.pack)
app.command()(convert.convert)
app.command()(fetch.fetch)
app.command()(doctor.doctor)
app.command()(schema.schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"distnet {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Data-parallel training that compiles the whole step.

    Try: distnet train digits.yaml --workers 2
    """


def main() -> NoReturn:
    """Run the command that the arguments name, and exit."""
    # Importing and compiling create many long-lived objects, so run the garbage collector rarely.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    guard_streams()
    sys.exit(exit_code(app, sys.argv[1:] or ["--help"]))
