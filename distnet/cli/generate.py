"""``distnet generate``."""

import io
import sys
from typing import Annotated, cast

import typer

from distnet.cli.arguments import Best, Factory, Overrides
from distnet.cli.ending import busy_ranks
from distnet.cli.streams import while_read
from distnet.errors import Refused

Source = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="A run's folder or URL, hf:REPO, or a model's folder."),
]
PromptText = Annotated[
    str,
    typer.Argument(metavar="PROMPT", help="The text to continue, or - to read standard input."),
]
Tokens = Annotated[int, typer.Option(metavar="N", min=0, help="The most tokens to generate.")]
Temperature = Annotated[
    float, typer.Option(metavar="T", min=0, help="Higher is more varied, and 0 is greedy.")
]
TopK = Annotated[
    int | None, typer.Option(metavar="K", min=0, help="Draw among the K likeliest tokens.")
]
TopP = Annotated[
    float | None,
    typer.Option(metavar="P", help="Draw among the likeliest tokens that add up to P."),
]
Seed = Annotated[int, typer.Option(metavar="S", help="The same seed gives the same text.")]
Raw = Annotated[
    bool, typer.Option("--raw", help="Continue the prompt as it is, without a chat's template.")
]
System = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A system message, for a model of chats.")
]


def generate(
    source: Source,
    prompt: PromptText,
    overrides: Overrides = None,
    tokens: Tokens = 256,
    temperature: Temperature = 0.8,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = 0,
    raw: Raw = False,
    system: System = None,
    best: Best = False,
    factory: Factory = None,
) -> None:
    """Continue a text with a language model.

    It prints the new text alone, as it is made. A model of chats takes the prompt as a user's
    message, and answers it. The settings are device, precision and those of engine.
    """
    for word in overrides or ():
        _check_override(word)
    if raw and system is not None:
        raise Refused("--system adds a turn to a chat, and --raw makes no chat. Give one of them.")
    with busy_ranks("generating") as world:
        if world.rank == 0:
            from distnet.checkpoint.loading import open_model
            from distnet.inference.generation import Prompt, continuation
            from distnet.tasks.generation.sampling import Sampling

            sampling = Sampling(temperature, top_k, top_p)
            asked = Prompt(_checked_text(prompt), system and _checked_text(system), raw)
            saved = open_model(source, best=best, factory=factory)
            cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")
            with while_read():
                for piece in continuation(saved, asked, tokens, sampling, seed, overrides or ()):
                    print(piece, end="", flush=True)
                if sys.stdout.isatty():
                    print()


def _check_override(word: str) -> None:
    key, equals, _ = word.partition("=")
    if not equals:
        raise Refused(f"{word} is not a key=value setting. Put the whole prompt in quotes.")
    if key.partition(".")[0] not in ("device", "precision", "engine"):
        raise Refused(
            f"{key} is not a setting of generate, which takes device, precision and engine.*. "
            "See 'distnet generate --help' for options such as --temperature."
        )


def _checked_text(given: str) -> str:
    try:
        return (sys.stdin.buffer.read() if given == "-" else given.encode()).decode()
    except UnicodeError:
        raise Refused("The prompt is not text in UTF-8.") from None
