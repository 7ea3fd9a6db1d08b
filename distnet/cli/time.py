"""``distnet time``."""

from pathlib import Path
from typing import Annotated

import typer

from distnet.cli.arguments import AsJson, ConfigName, Overrides, Overwrite
from distnet.cli.bandwidth import bytes_per_second
from distnet.cli.ending import ranks
from distnet.cli.output import show_report
from distnet.comm.discovery import choose_interface

Trace = Annotated[
    Path | None,
    typer.Option(metavar="FILE.json", dir_okay=False, help="Write the step's timeline there."),
]
Ranks = Annotated[
    int | None,
    typer.Option("--ranks", metavar="N", min=1, help="Estimate the step on this many ranks."),
]
Bandwidth = Annotated[
    float | None,
    typer.Option(
        metavar="SPEED",
        parser=bytes_per_second,
        help="The link between those ranks, like 25GB/s or 100Gbit/s.",
    ),
]


def time(
    config: ConfigName,
    overrides: Overrides = None,
    as_json: AsJson = False,
    trace: Trace = None,
    rank_count: Ranks = None,
    bandwidth: Bandwidth = None,
    overwrite: Overwrite = False,
) -> None:
    """Time a training step, layer by layer."""
    from distnet.config.loading import preload

    loaded = preload(config, overrides or ())
    choose_interface(loaded.comm.interface if loaded else None)
    with ranks() as world:
        with world.agreed():
            if trace is not None and loaded and world.rank == 0:
                from distnet.runs.inputs import inputs_of_config
                from distnet.tools.timeline import check_trace

                check_trace(trace, inputs_of_config(loaded), overwrite)
        from distnet.tools.timing import time_step

        report = time_step(
            config, overrides or (), trace=trace, ranks=rank_count, bandwidth=bandwidth
        )
    show_report(report, as_json)
