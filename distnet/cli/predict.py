"""``distnet predict``."""

import io
import sys
from pathlib import Path
from typing import Annotated, cast

import typer

from distnet.cli.arguments import AsJson, Best, Factory, Overwrite, SavedModel
from distnet.cli.ending import busy_ranks
from distnet.cli.streams import while_read

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Images, folders, tables, arrays or texts, and any data keys, like data.header=3.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="A .csv or .h5 file, or for masks also a folder."),
]
Top = Annotated[
    int | None,
    typer.Option(metavar="K", min=1, help="List this many classes for each input. By default 1."),
]
DeviceName = Annotated[
    str, typer.Option("--device", metavar="NAME", help="auto, cuda, opencl or cpu.")
]
Precision = Annotated[str, typer.Option(metavar="NAME", help="auto, fp16, bf16 or fp32.")]


def predict(
    run: SavedModel,
    inputs: Inputs,
    out: Out = None,
    top: Top = None,
    best: Best = False,
    factory: Factory = None,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Apply a trained model to new files.

    They get the preprocessing that it was trained with. It prints CSV: each input's class and
    probability, or its numbers, and a table's id column.
    """
    with busy_ranks("predicting") as world:
        if world.rank == 0:
            from distnet.checkpoint.loading import open_model
            from distnet.inference.prediction import Form
            from distnet.inference.prediction import predict as write_predictions

            # A file's name need not be valid text, and is printed as the bytes that it has.
            cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="surrogateescape")
            saved = open_model(run, best=best, factory=factory)
            settings = [f"device={device}", f"precision={precision}"]
            with while_read():
                write_predictions(saved, inputs, Form(out, top, as_json, overwrite), settings)
