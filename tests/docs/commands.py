"""Runs a command line of the manual, or else checks it with the parser that would read it.

Only ``distnet`` and a local ``mpirun`` are ever started, and ``make`` for a dry run.
"""

import glob
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import typer
from mkdocs.__main__ import cli as mkdocs_program

from distnet.cli import app
from distnet.config import load_config
from tests import forks
from tests.docs.stand_ins import DOWNLOADED, ROOT, SHORT, provide

RUN, CHECKED, FOREIGN = "run", "checked", "another program's"
MOST = {"ranks": 2, "train.epochs": 20, "train.steps": 20}
ELSEWHERE = re.compile(r"://|\bhf:|device=(cuda|opencl)")
PROGRAM = typer.main.get_command(app)


def split(line):
    """The commands of a line, each as its words."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;")
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word in ("&&", "||", "|", ";"):
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words]


def follow(words):
    """Says which of `RUN`, `CHECKED` and `FOREIGN` the command was."""
    program, *arguments = words
    program = program.removeprefix(".venv/bin/")
    assert program in PROGRAMS, f"No test knows the program {program}."
    return PROGRAMS[program](arguments)


def distnet(arguments, start=(), is_local=True):
    redirected = None
    if ">" in arguments:
        *arguments, _, redirected = arguments
    name, *own = arguments
    assert name in PROGRAM.commands, f"distnet has no command {name}."
    given = PROGRAM.commands[name].make_context(name, list(own)).params
    written = redirected or given.get("out")
    if written and Path(written).exists():
        # A command that writes a file anew begins another example.
        Path(written).unlink()
        shutil.rmtree("runs", ignore_errors=True)
    for word in own:
        if word != str(written) and not word.startswith("out="):
            provide(word)

    is_local &= given.get("launcher", "local") == "local" and name != "fetch"
    is_local &= not ELSEWHERE.search(" ".join(own)) and not DOWNLOADED.intersection(own)
    if "script" in given:
        assert Path(given["script"]).is_file()
        # The example downloads CIFAR-10 unless it is told otherwise.
        is_local &= not str(given["script"]).startswith("examples/") or "digits" in own
    if "config" in given:
        config = load_config(given["config"], given["overrides"] or ())
        is_local &= config.data.name not in DOWNLOADED and config.device in ("auto", "cpu")
        is_local &= not ELSEWHERE.search(config.as_yaml())
        if name == "train" and config.data.name != "digits":
            own.append(SHORT)
    if not is_local:
        return CHECKED
    program = *forks.python(os.environ, MOST["ranks"]), Path(sys.executable).with_name("distnet")
    command = ["timeout", "240", *start, *map(str, program), name, *shortened(own)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{shlex.join(command)}\n{result.stdout}{result.stderr}"
    if redirected:
        Path(redirected).write_text(result.stdout)
    return RUN


def shortened(arguments):
    """With few ranks and epochs, and with patterns expanded as a shell does."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        key, _, value = word.partition("=")
        if before == "--workers":
            yield str(min(int(word), MOST["ranks"]))
        elif key in MOST:
            yield f"{key}={min(int(value), MOST[key])}"
        else:
            yield from sorted(glob.glob(word)) or [word]  # noqa: PTH207


def mpirun(arguments):
    flag, count, program, *rest = arguments
    assert (flag, program) == ("-n", "distnet")
    return distnet(rest, ["mpirun", "-n", str(min(int(count), MOST["ranks"]))])


def on_a_cluster(arguments):
    return distnet(arguments[arguments.index("distnet") + 1 :], is_local=False)


def train_or_run(arguments, *options):
    """What the launchers' scripts make of a config or a script, and its arguments."""
    arguments = [word.replace("%a", "1") for word in arguments] or ["cifar10.yaml"]
    name = "run" if arguments[0].endswith(".py") else "train"
    return distnet([name, *options, *arguments], is_local=False)


def sbatch(arguments):
    return train_or_run(arguments[arguments.index("slurm/train.sh") + 1 :], "--launcher", "slurm")


def ray_submit(arguments):
    return train_or_run(arguments[1:], "--launcher", "ray", "--workers", arguments[0])


def pip(arguments):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert arguments[0] == "install"
    for names in re.findall(r"\[(.*?)\]", " ".join(arguments)):
        assert set(names.split(",")) <= extras.keys()
    return CHECKED


def make(arguments):
    subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    return CHECKED


def python(arguments):
    flag, module, *rest = arguments
    assert flag == "-m" and importlib.util.find_spec(module)
    assert all((ROOT / word).exists() for word in rest if word.startswith("tests/"))
    return CHECKED


def mkdocs(arguments):
    name, *own = arguments
    command = mkdocs_program.commands[name]
    command.make_parser(click.Context(command)).parse_args(own)
    return CHECKED


PROGRAMS = {
    "distnet": distnet,
    "launchers/mpirun.sh": lambda arguments: distnet(arguments[1:], is_local=False),
    "launchers/ray-submit.sh": ray_submit,
    "make": make,
    "mkdocs": mkdocs,
    "mpirun": mpirun,
    "pip": pip,
    "python": python,
    "ray": on_a_cluster,
    "sbatch": sbatch,
    "srun": on_a_cluster,
    **dict.fromkeys(
        ["cd", "examples/onnx_runtime/classify", "export", "git", "tensorboard"], lambda _: FOREIGN
    ),
}
