"""distnet run, and the options that start ranks."""

import pytest

SCRIPT = """
import os, signal, sys
import beside
import distnet as dn

world = dn.comm.world()
if "stop" in sys.argv and world.rank == world.size - 1:
    os.kill(os.getpid(), signal.SIGUSR1)
if "leave" in sys.argv and world.rank == 1:
    sys.exit(3)
world.barrier()
if world.rank == 0:
    print(__name__, world.size, sys.argv[1:], flush=True)
world.barrier()
sys.exit(75 if world.granted("stop") else 0)
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/beside.py").touch()
    (tmp_path / "code/mine.py").write_text(SCRIPT)


def test_a_script_gets_all_arguments_but_the_launchers(distnet):
    result = distnet("run", "code/mine.py", "--lr", "a b", "--workers=2", ":", "--", "--wait")
    assert result.stdout == "__main__ 2 ['--lr', 'a b', ':', '--wait']\n"


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigusr1_to_one_rank_is_a_request_to_all(distnet, ranks):
    assert distnet("run", "code/mine.py", "stop", ranks=ranks, code=75).stderr == ""


def test_a_rank_that_leaves_early_ends_the_job(distnet):
    result = distnet("run", "code/mine.py", "leave", ranks=2, code=None)
    assert result.returncode != 0
    assert "the end of the program" in result.stderr


@pytest.mark.parametrize(
    "source", ["def train():\n    int('x')\ntrain()\n", "def train(:\n"], ids=["raises", "syntax"]
)
def test_a_mistake_in_a_script_is_shown_as_python_shows_it(distnet, run_ranks, tmp_path, source):
    script = tmp_path / "wrong.py"
    script.write_text(source)
    assert distnet("run", script, code=1).stderr == run_ranks(1, script, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py --workers 2", "The script absent.py does not exist."),
        ("code/mine.py --workers 2:4", "Add --launcher ray."),
        ("code/mine.py --workers 4:2 --launcher ray", "nor MIN:MAX"),
        ("code/mine.py --launcher ray", "Add --workers N."),
        ("code/mine.py --workers 2 --wait 1m", "--wait is for Ray."),
        ("code/mine.py --workers 2 --launcher ray --wait soon", "soon is not a duration"),
    ],
)
def test_options_that_do_not_fit_are_refused(distnet, arguments, message):
    assert message in distnet("run", *arguments.split(), code=2).stderr


def test_an_elastic_run_that_could_not_reach_its_maximum_is_refused_at_once(distnet):
    command = "train digits.yaml train.exact=true --launcher ray --workers 2:9"
    assert "--workers can be at most 8" in distnet(*command.split(), code=2).stderr
