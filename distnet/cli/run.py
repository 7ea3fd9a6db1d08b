"""``distnet run``."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from distnet.cli.ending import FAILED, ranks
from distnet.cli.stopping import EarlyStop
from distnet.cli.workers import Launch, launching
from distnet.errors import Failed, Refused

Script = Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="A training script.")]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="ARG", help="The script's own arguments.", show_default=False),
]


@launching
def run(
    launch: Launch,
    script: Script,
    arguments: Arguments = None,
) -> None:
    """Run a training script of your own on every rank.

    The options below may stand before or after the script. All others are the script's, as is
    everything after --. SIGUSR1 asks the ranks to stop, which world().granted("stop") tells it.
    """
    if launch.starts_ranks:
        from distnet.launch.codes import Crashed

        _require(script)
        try:
            code = launch.run(["run", "--", str(script), *(arguments or [])])
        except Crashed as crash:
            # A script may have codes of its own, which a launcher does not tell from a signal's.
            typer.echo(f"A rank exited with {crash.status}, crashed or was killed.", err=True)
            code = crash.status if crash.status > 0 else FAILED
        raise typer.Exit(code)

    early_stop, ending = EarlyStop(), None
    with ranks() as world, early_stop.passed_on(only_sigusr1=True):
        with world.agreed():
            _require(script)
        sys.argv = [str(script), *(arguments or [])]
        sys.path.insert(0, str(script.resolve().parent))
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as asked:
            # Inside the job an exit would be a failure. If only some ranks exit, it still is.
            ending = asked
        except Exception as error:
            if world.size > 1 or isinstance(error, Refused | Failed):
                raise
            _print_from_script(error, script)
            ending = SystemExit(FAILED)
    if ending is not None:
        raise ending


def _print_from_script(error: Exception, script: Path) -> None:
    """Print the traceback as ``python SCRIPT`` would, without the calls that led to the script."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _require(script: Path) -> None:
    if not script.is_file():
        hint = " Give the script first, and its options after it." * script.name.startswith("-")
        raise Refused(f"The script {script} does not exist.{hint}")
