"""``distnet doctor``."""

from typing import Annotated

import typer

from distnet.backends import DeviceName
from distnet.cli.arguments import AsJson
from distnet.cli.ending import FAILED, ranks
from distnet.cli.output import show_report
from distnet.cli.workers import Launch, launching

Device = Annotated[DeviceName, typer.Option(help="The device that ranks open.")]


@launching
def doctor(launch: Launch, device: Device = "auto", as_json: AsJson = False) -> None:
    """Try what is installed, and say how to get what is not.

    With several ranks, it runs all-reduces as training does, checks their sums, and names a slow
    or faulty rank or link. The exit code is 1 if something is there and does not work.
    """
    if launch.starts_ranks:
        arguments = ["doctor", "--device", device, *["--json"] * as_json]
        raise typer.Exit(launch.once().run(arguments, device))

    from distnet.doctor.ranks import examine_ranks
    from distnet.doctor.report import RanksReport
    from distnet.doctor.software import SoftwareReport, examine_software

    report: RanksReport | SoftwareReport
    with ranks() as world:
        report = examine_ranks(world, device) if world.size > 1 else examine_software()
        show_report(report, as_json)
        # The first rank to exit with an error makes the launcher kill the rest.
        world.barrier()
    if report.problems:
        raise typer.Exit(FAILED)
