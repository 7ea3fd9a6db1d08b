"""``distnet init``."""

from typing import Annotated

import typer

from distnet.cli.ending import busy_ranks
from distnet.cli.output import show

DataSource = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A folder, a file, a pattern, a URL or a known data set."),
]
DataKeys = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE",
        help="Keys of the data section, like labels=price or val=0.2.",
        show_default=False,
    ),
]
TextModel = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="For text: the model, such as hf:REPO, a folder or llama. It brings its tokenizer.",
        show_default=False,
    ),
]


def init(data: DataSource, keys: DataKeys = None, model: TextModel = None) -> None:
    """Print a commented config that trains on a data set.

    Try: distnet init photos/ > job.yaml
    """
    with busy_ranks("reading the data"):
        from distnet.tools.init.proposal import propose

        text = propose(data, keys or (), model)
    show(text)
