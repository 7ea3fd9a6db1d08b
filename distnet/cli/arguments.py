"""The arguments that several commands take."""

from typing import Annotated

import typer

ConfigName = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG", help="A YAML file, or a config that ships with distnet, like digits.yaml."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE",
        help="Settings that replace the config's, like train.epochs=5.",
        show_default=False,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace a file that is in the way, unless it is an input."),
]
SavedModel = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder or URL, a model's file, or hf:REPO.")
]
Best = Annotated[bool, typer.Option("--best", help="Take the run's best model, not its last.")]
Factory = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="FILE.py:FACTORY", help="What builds the model, if it is not the zoo's."
    ),
]
