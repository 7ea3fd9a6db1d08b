"""No command replaces or moves an input, or a file that distnet has not written."""

import shutil
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

import distnet as dn
from distnet.cli import app
from distnet.cli.ending import exit_code
from distnet.runs.storage.folder_server import keep_folders
from distnet.runs.storage.outputs import check_output
from distnet.runs.storage.remote import KEEPER_VARIABLE
from tests.train.conftest import contents

JOB = "model: mlp\ndata: {path: data/}\ntrain: {steps: 2, batch_size: 16}\ndevice: cpu\nout: run\n"
RELEASE = Path(__file__).parents[1] / "formats" / "version-1"


def write_table(path):
    Path(path).parent.mkdir(exist_ok=True)
    rows = np.random.default_rng(0).normal(size=(40, 2))
    Path(path).write_text("a,b,label\n" + "".join(f"{a},{b},{int(a > 0)}\n" for a, b in rows))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_table("data/train.csv")
        write_table("new/a.csv")
        Path("job.yaml").write_text(JOB)
        dn.train("job.yaml")
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    """A working directory with a config, its data and its finished run."""
    folder = Path(shutil.copytree(trained, tmp_path / "project"))
    config = folder / "run/config.yaml"
    config.write_text(config.read_text().replace(str(trained), str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def refused(project, capsys):
    """Gives the message of a command that has to be refused, and to change nothing."""

    def refused(command):
        before = contents(project)
        assert exit_code(app, command.split()) == 2
        assert contents(project) == before
        return capsys.readouterr().err

    return refused


def run(command):
    assert exit_code(app, command.split()) == 0


@pytest.mark.parametrize("flag", ["", "--fresh"])
@pytest.mark.parametrize(
    "name",
    [
        *("config.yaml", "metrics.jsonl", "summary.json", "evaluation.json", "progress.json"),
        *("model.safetensors", "best.safetensors", "checkpoints/step-00000002.h5"),
        "logs/rank-0.log",
    ],
)
def test_a_folder_with_a_file_of_a_runs_name_is_refused(refused, name, flag):
    path = Path("mine", name)
    path.parent.mkdir(parents=True)
    path.write_text('{"state": "finished"}\n')
    assert f"mine holds {name}, which no run" in refused(f"train job.yaml out=mine {flag}")


def test_copies_from_a_run_do_not_make_a_folder_one(refused):
    Path("mine").mkdir()
    shutil.copy("run/config.yaml", "mine")
    shutil.copy("run/model.safetensors", "mine")
    assert "model.safetensors, config.yaml" in refused("train job.yaml out=mine")


def test_what_a_user_has_put_in_the_place_of_a_runs_file_stays(refused):
    save_file({"mine": np.ones(1)}, "run/best.safetensors")
    shutil.copy("job.yaml", "run/config.yaml")
    assert "best.safetensors, config.yaml" in refused("train job.yaml train.steps=3")


@pytest.mark.parametrize("weights", ["run", "run/best.safetensors", "link.safetensors"])
def test_a_job_never_replaces_the_weights_that_it_starts_from(refused, weights):
    Path("link.safetensors").symlink_to("run/model.safetensors")
    assert "starts from run/" in refused(f"train job.yaml model.weights={weights} --fresh")


def test_a_folder_that_a_launcher_keeps_is_held_to_the_same_rule(refused, project, monkeypatch):
    monkeypatch.setenv(
        KEEPER_VARIABLE, keep_folders("127.0.0.1", project.joinpath)[KEEPER_VARIABLE]
    )
    assert "starts from" in refused("train job.yaml model.weights=run --fresh")
    Path("run/notes.txt").touch()
    run("train job.yaml --fresh")
    assert Path("run/notes.txt").exists() and Path("run.old-1/model.safetensors").exists()


def test_a_runs_config_resumes_it_but_a_users_notes_in_it_are_not_lost(refused):
    run("train run/config.yaml train.steps=3")
    config = Path("run/config.yaml")
    config.write_text("# My notes.\n" + config.read_text())
    assert "starts from run/config.yaml" in refused("train run/config.yaml train.steps=4")


def test_a_fresh_start_moves_the_run_and_nothing_else(project):
    run("report run")
    theirs = contents(Path("run"))
    mine = "notes.txt", "checkpoints/a.pt", "logs/a.log", ".a.1.part", "tensorboard/events.out.a"
    for name in mine:
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).write_text("mine")
    run("train job.yaml train.seed=1 --fresh")
    assert contents(Path("run.old-1")) | {".lock": b""} == theirs
    assert {Path("run", name).read_text() for name in mine} == {"mine"}


def test_a_fresh_start_in_a_project_with_a_checkpoints_folder_moves_nothing(project):
    Path("mine/checkpoints").mkdir(parents=True)
    Path("mine/checkpoints/a.pt").write_text("mine")
    run("train job.yaml out=mine --fresh")
    assert Path("mine/checkpoints/a.pt").exists()
    assert not Path("mine.old-1").exists()


def test_a_url_is_held_to_the_same_rule(project, tmp_path):
    files = fsspec.get_mapper(out := f"memory://{tmp_path.name}/run")
    files.update({"config.yaml": b"mine", "notes.txt": b"mine"})
    with pytest.raises(dn.Refused, match=r"holds config\.yaml"):
        dn.train("job.yaml", [f"out={out}"], fresh=True)
    assert dict(files) == {"config.yaml": b"mine", "notes.txt": b"mine"}
    del files["config.yaml"]
    dn.train("job.yaml", [f"out={out}"])
    dn.train("job.yaml", [f"out={out}"], fresh=True)
    moved = fsspec.get_mapper(f"{out}.old-1")
    assert ("notes.txt" in files, "notes.txt" in moved, "config.yaml" in moved) == (1, 0, 1)
    with pytest.raises(dn.Refused, match="starts from"):
        dn.train("job.yaml", [f"out={out}", f"model.weights={out}"], fresh=True)


def test_a_run_of_the_first_release_is_known_as_one(project):
    Path("old/checkpoints").mkdir(parents=True)
    for name in "config.yaml", "model.safetensors":
        shutil.copy(RELEASE / name, "old")
    shutil.copy(RELEASE / "step-00000100.h5", "old/checkpoints")
    shutil.copy("run/summary.json", "old")
    shutil.copy("run/config.yaml", "old")
    earlier = contents(Path("old"))
    run("train job.yaml out=old --fresh")
    assert contents(Path("old.old-1")) == earlier


@pytest.mark.parametrize("name", ["model.safetensors", "step-00000001.h5"])
def test_checkpoints_of_a_loop_replace_only_their_own_files(tmp_path, name):
    model = dn.nn.Linear(2, 2)
    for _ in range(2):
        with dn.Checkpoints(tmp_path, model) as checkpoints:
            checkpoints.save(1)
            checkpoints.save_model()
    if name.endswith(".h5"):
        h5py.File(tmp_path / name, "w").close()
    else:
        dn.save_weights(model, tmp_path / name)
    with pytest.raises(dn.Refused, match=f"holds {name}"), dn.Checkpoints(tmp_path, model):
        pass


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict run new/a.csv --out {}", "out.csv"),
        ("predict run new/a.csv --out {}", "out.h5"),
        ("report run --out {}", "out.html"),
        ("draw job.yaml {}", "out.svg"),
        ("time job.yaml --trace {}", "out.json"),
    ],
)
def test_a_command_replaces_its_own_output_and_another_only_when_told(refused, command, name):
    command = command.format(name)
    Path(name).write_text("input,mine\n")
    assert f"{name} exists. Choose another name, or add --overwrite" in refused(command)
    run(f"{command} --overwrite")
    first = Path(name).stat().st_ino
    run(command)
    assert Path(name).stat().st_ino != first


@pytest.mark.parametrize(
    "command",
    [
        "predict run new/*.csv --out new/a.csv",
        "predict run new --out new/a.csv",
        "predict run linked --out new/a.csv",
        "predict run new/a.csv --out linked/b.csv",
        "predict run new/a.csv --out data/train.csv",
        "predict run/best.safetensors new/a.csv --out data/train.csv",
        "predict run new/a.csv --out run/checkpoints/step-00000002.h5",
        "convert run run/best.safetensors",
        "time job.yaml --trace job.yaml",
        "time job.yaml --trace data/train.csv",
    ],
)
def test_an_input_is_not_replaced_even_when_told(refused, command):
    Path("linked").mkdir()
    Path("linked/b.csv").symlink_to("../new/a.csv")
    assert "never replaced" in refused(f"{command} --overwrite")


def test_a_file_that_a_list_names_is_an_input(project):
    Path("new/list.txt").write_text("data/listed.h5\r\n")
    Path("data/listed.h5").touch()
    with pytest.raises(dn.Refused, match="never replaced"):
        check_output(Path("data/listed.h5"), ["new/list.txt"], overwrite=True)


@pytest.mark.parametrize("damage", [lambda x: x[:100], lambda x: x[:-1] + bytes([x[-1] ^ 1])])
def test_a_damaged_final_model_is_made_again_from_the_checkpoint(refused, damage):
    model = Path("run/model.safetensors")
    sound = model.read_bytes()
    model.write_bytes(damage(sound))
    assert "writes it again" in refused("eval run")
    assert dn.train("job.yaml").summary["state"] == "finished"
    assert model.read_bytes() == sound
    assert Path("run/model.safetensors.damaged-1").read_bytes() == damage(sound)
