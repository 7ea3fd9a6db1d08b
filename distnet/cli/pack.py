"""``distnet pack``."""

from pathlib import Path
from typing import Annotated

import typer

from distnet.cli.arguments import AsJson
from distnet.cli.ending import busy_ranks
from distnet.cli.init import DataKeys, DataSource
from distnet.cli.output import show, show_json

Out = Annotated[Path, typer.Argument(metavar="OUT.h5", help="The file to write.")]


def pack(source: DataSource, out: Out, keys: DataKeys = None, as_json: AsJson = False) -> None:
    """Decode a data set once, into an HDF5 file.

    Training reads that file at the speed of the disk.
    """
    with busy_ranks("packing the data") as world:
        if world.rank:
            return
        from distnet.tools.packing import pack as pack_data

        dataset = pack_data(source, out, keys or ())
    train, val, size = len(dataset.train), len(dataset.val), out.stat().st_size
    if as_json:
        show_json({"path": str(out), "train_samples": train, "val_samples": val, "bytes": size})
    else:
        show(f"{out} has {train:,} + {val:,} samples in {size / 1e6:,.1f} MB.")
