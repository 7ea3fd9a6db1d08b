"""Fixtures for all tests: each device in turn, and real ranks under a real launcher."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import distnet as dn
from distnet.garbage import OBJECTS_PER_COLLECTION
from tests import forks, stand_in_gpus
from tests.variants import VARIANTS

BIN = Path(sys.executable).parent
# These start first and in this order, so that no worker is left alone with one at the end.
LONG_FILES = (
    "tests/clusters/test_ray.py",
    "tests/functions/test_operations.py",
    "tests/docs/test_snippets.py",
    "tests/sharding/test_parity.py",
    "tests/clusters/test_slurm.py",
    "tests/train/test_stopping.py",
    "tests/train/test_rank_counts.py",
    "tests/train/test_trackers.py",
)

# Otherwise OpenBLAS's threads spin for a tenth of a second in each process that imports NumPy.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# As the command does. With PyTorch imported, a full collection takes a good part of a second.
gc.set_threshold(OBJECTS_PER_COLLECTION)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    help_text = "the devices for tests that run on each one, with commas between them"
    parser.addoption("--devices", default="cpu,cuda", help=help_text)
    parser.addoption("--exhaustive", action="store_true", help="run every case of the long sweeps")


def pytest_configure():
    forks.configure()


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = metafunc.config.getoption("devices").split(",")
        metafunc.parametrize("device", names, indirect=True)


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


@pytest.fixture
def device(request):
    """Runs the test on each device, and gives its name."""
    try:
        opened = dn.device(request.param)
    except dn.Refused as error:
        if request.param == "cpu":
            raise
        pytest.skip(f"no usable GPU: {str(error).splitlines()[0]}")
    with dn.using(device=opened):
        yield request.param


@pytest.fixture(params=VARIANTS)
def variant(request):
    """Runs the test on each back end, with and without its libraries."""
    chosen = VARIANTS[request.param]
    with dn.using(device=chosen.open()):
        yield chosen


@pytest.fixture(scope="session")
def stand_in_libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    stand_in_gpus.build(folder)
    return folder


@pytest.fixture
def gpus(stand_in_libraries, tmp_path_factory):
    """Eight GPUs that compute nothing, for processes that are given their environment."""
    return stand_in_gpus.StandInGpus(stand_in_libraries, tmp_path_factory.mktemp("gpus") / "calls")


@pytest.fixture
def run_ranks(tmp_path, request):
    """Runs ``python ARGUMENTS`` on some ranks in a scratch folder, and checks the exit code.

    Under the mark ``forks``, the ranks start with distnet imported: see ``tests/forks``.
    """
    may_fork = request.node.get_closest_marker("forks")

    def run(ranks, *arguments, code=0, launcher=("mpiexec",), env=()):
        start = [*launcher, "-n", str(ranks)] if ranks > 1 else []
        search_path = os.pathsep.join([str(BIN), os.environ["PATH"]])
        env = {**os.environ, "PATH": search_path, **dict(env)}
        python = forks.python(env, ranks) if may_fork else [sys.executable]
        result = subprocess.run(
            [*start, *python, *map(str, arguments)],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert code is None or result.returncode == code, result.stdout + result.stderr
        return result

    return run
