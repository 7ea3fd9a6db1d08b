"""``distnet train``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from distnet.backends.cuda.discovery import ask_for_decoding_queues, start_driver_early
from distnet.cli.arguments import AsJson, ConfigName, Overrides
from distnet.cli.ending import ranks
from distnet.cli.output import show, show_json
from distnet.cli.stopping import EarlyStop
from distnet.cli.workers import Launch, launching
from distnet.comm.discovery import announced_size, choose_interface
from distnet.errors import Refused
from distnet.text import counted, headline

Fresh = Annotated[
    bool, typer.Option("--fresh", help="Start anew, and keep the earlier run under another name.")
]
AcceptChanges = Annotated[
    bool,
    typer.Option("--accept-changes", help="Go on although settings that affect the result differ."),
]


@launching
def train(
    launch: Launch,
    config: ConfigName,
    overrides: Overrides = None,
    fresh: Fresh = False,
    accept_changes: AcceptChanges = False,
    as_json: AsJson = False,
) -> None:
    """Train a model. Run again with the same out, it goes on where it stopped.

    It is one process, unless --workers or a launcher such as mpirun or srun starts several ranks.
    SIGUSR1, SIGTERM or Ctrl-C makes it save and exit with code 75.
    """
    overrides = overrides or []
    if launch.starts_ranks:
        from distnet.config.loading import load_config

        # One process finds a mistake sooner than all the ranks would.
        checked = load_config(config, overrides)
        train = checked.train
        most = train.batch_size // train.group_size if train.exact else train.batch_size
        if launch.launcher == "ray" and launch.most_ranks > most:
            # Otherwise an elastic run would be refused only when it grows.
            shared = "groups that train.exact shares out" if train.exact else "samples"
            raise Refused(f"--workers can be at most {most}, since a batch has so many {shared}.")
        flags = {"--json": as_json, "--fresh": fresh, "--accept-changes": accept_changes}
        given = [flag for flag, is_given in flags.items() if is_given]
        arguments = ["train", *given, "--", config, *overrides]
        raise typer.Exit(launch.run(arguments, checked.device))

    early_stop = EarlyStop()
    from distnet.config.loading import preload

    loaded = preload(config, overrides)
    timeout = loaded.comm.timeout.total_seconds() if loaded else None
    choose_interface(loaded.comm.interface if loaded else None)
    if loaded and loaded.may_decode_files:
        ask_for_decoding_queues()
    if announced_size() == 1:
        # MPI's start changes the environment, which no other thread may be reading.
        start_driver_early()
    with ranks(timeout), early_stop.passed_on():
        from distnet.training.job import train as train_model

        result = train_model(
            loaded or config,
            () if loaded else overrides,
            fresh=fresh,
            accept_changes=accept_changes,
        )
    if as_json:
        show_json(result.summary)
    else:
        show(_describe(result.summary, result.out))


def _describe(summary: Mapping[str, Any], out: Path | str) -> str:
    steps, world_size = counted(summary["steps"], "step"), counted(summary["world_size"], "rank")
    validation = "There are no validation samples."
    if summary["val_samples"]:
        scores = ", ".join(filter(None, [headline(summary), f"loss {summary['val_loss']:.4f}"]))
        validation = f"Validation {scores}, on {counted(summary['val_samples'], 'sample')}."
    return (
        f"Trained {steps} in {summary['train_seconds']:.1f} s "
        f"on {world_size} ({summary['device']}, {summary['precision']}).\n"
        f"{validation}\n"
        f"The run is in {out}"
    )
