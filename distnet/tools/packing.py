"""What ``distnet pack`` does: checks its arguments, and shows how far the writing has come."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import rich.progress
from rich.console import Console

from distnet.atomic import replacing
from distnet.config.own_data import data_section
from distnet.data import Dataset
from distnet.data.files.packing import packed_bytes, write_pack
from distnet.errors import Refused
from distnet.runs.logs import tell
from distnet.runs.storage.outputs import check_output


def pack(source: str, out: Path, arguments: Sequence[str]) -> Dataset:
    """Write the data at ``source``, read with the keys in ``arguments``, to a new file."""
    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise Refused(f"The packed file should end in .h5, unlike {out}.")
    check_output(out, [source, *arguments], advice="Choose another name, or delete it.")
    if not out.parent.is_dir():
        raise Refused(f"Cannot write {out}: there is no folder {out.parent} on this machine.")
    data = data_section(source, arguments)
    for key in [*data.feeding.model_fields_set, *["augment"] * bool(data.augment)]:
        if key != "workers":
            raise Refused(f"data.{key} is not stored in a packed file. Set it in the config.")
    dataset: Dataset = data.build()
    for note in dataset.notes:
        tell(note, rank=0)

    console = Console(stderr=True)
    bar = rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal)
    with replacing(out) as file, bar:
        task = bar.add_task("packing", total=packed_bytes(dataset))
        write_pack(dataset, file, data.feeding.worker_count(), partial(bar.advance, task))
    return dataset
