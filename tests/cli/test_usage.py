"""Help, the version and usage errors, which need neither a config nor MPI."""

import shutil

import pytest

from distnet import __version__

OPEN_MPI = ("mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", "--quiet")
LAUNCHERS = [
    pytest.param(("mpiexec",), id="mpich"),
    pytest.param(
        OPEN_MPI,
        id="openmpi",
        marks=pytest.mark.skipif(not shutil.which(OPEN_MPI[0]), reason="Open MPI is not installed"),
    ),
]


@pytest.mark.parametrize("arguments", [["--help"], ["-h"], []])
def test_help_lists_the_commands(distnet, arguments):
    commands = distnet(*arguments).stdout.partition("Commands:\n")[2]
    assert {"train", "check", "time"} <= {line.split()[0] for line in commands.splitlines()}
    assert "..." not in commands


def test_eval_says_how_to_name_other_samples(distnet):
    assert "write data.path=PATH" in distnet("eval", "runs/job", "test/", code=2).stderr


def imported_by(run_ranks, *arguments, code=0):
    result = run_ranks(1, "-X", "importtime", "-m", "distnet", *arguments, code=code)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    ("command", "modules"),
    [
        ("train", {"training.job"}),
        ("check", {"tools.inspection"}),
        ("time", {"tools.timing"}),
        ("train --workers 2", set()),
    ],
)
def test_a_command_does_not_import_the_work_of_the_others(run_ranks, command, modules):
    imported = imported_by(run_ranks, *command.split(), "missing.yaml", code=2)
    found = {
        name
        for name in ("training.job", "tools.inspection", "tools.timing")
        if f"distnet.{name}" in imported
    }
    assert found == modules


def test_help_imports_nothing_slow(run_ranks):
    imported = imported_by(run_ranks, "--help")
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "yaml", "rich", "mpi4py", "distnet.launch"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian digits.yaml", "Did you mean 'train'?"),
        ("train", "Missing argument 'CONFIG'.\nSee 'distnet train --help'."),
        ("train digits.yaml --wrokers 2", "--workers"),
        ("train digits.yaml --workers 0", "Invalid value for '--workers'"),
        ("time digits.yaml --ranks many", "Invalid value for '--ranks'"),
        ("time digits.yaml --bandwidth 25", "25 is not a speed"),
    ],
)
def test_a_usage_error_is_refused_on_standard_error(distnet, arguments, message):
    result = distnet(*arguments.split(), code=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 2)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(("arguments", "code"), [("train --help", 0), ("train --nonsense", 2)])
def test_several_ranks_answer_as_one_process_does(distnet, launcher, arguments, code):
    alone = distnet(*arguments.split(), code=code)
    together = distnet(*arguments.split(), code=code, ranks=3, launcher=launcher)
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_version_is_printed_once(distnet, ranks):
    assert distnet("--version", ranks=ranks).stdout == f"distnet {__version__}\n"


def test_training_on_a_known_data_set_imports_no_reader_of_other_formats(run_ranks):
    imported = imported_by(run_ranks, "train", "digits.yaml", "train.steps=1", "device=cpu")
    others = {"pandas", "fsspec", "onnx", "google.protobuf", "huggingface_hub", "nibabel"}
    assert "h5py" in imported
    assert not imported & {*others, "distnet.data.files", "distnet.tools.report", "mpi4py.MPI"}


def test_training_does_not_import_scipy(run_ranks, device):
    arguments = "digits.yaml", "train.steps=1", f"device={device}", "data.memory=1"
    imported = imported_by(run_ranks, "train", *arguments)
    assert f"distnet.backends.{device}.device" in imported
    assert not imported & {"scipy", "cupyx.scipy"}
