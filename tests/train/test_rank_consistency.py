"""Ranks that start with different configs, data, models or versions are refused, once."""

import pytest

pytestmark = pytest.mark.forks

ONE_DIFFERS = """
import sys
import distnet as dn
from distnet.cli import main

digits = dn.data.SOURCES["digits"]()
dn.data.SOURCES["digits"] = lambda: digits
if dn.comm.announced_rank() == 1:
    {change}
main()
"""


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ("sys.argv.append('train.seed=7')", "train.seed is 0 on rank 0, but 7 on rank 1"),
        ("dn.__version__ = '9.9'", "the distnet version is {} on rank 0, but 9.9 on rank 1"),
        ("digits.train.labels[5] ^= 1", "the data is 1433 + 364 samples with checksum"),
    ],
)
def test_the_difference_is_shown(run_ranks, tmp_path, change, difference):
    from distnet import __version__

    command = ("train", "digits.yaml", "device=cpu", "out=run")
    errors = run_ranks(2, "-c", ONE_DIFFERS.format(change=change), *command, code=2).stderr
    assert errors.count(difference.format(__version__)) == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("edit", "code"), [("", 0), ("VERSION = 2", 2)])
def test_model_files_are_compared_by_content_and_not_by_folder(run_ranks, tmp_path, edit, code):
    for folder, ending in {"near": "", "far": edit}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "net.py").write_text(f"from distnet.models import mlp\n{ending}")
    program = ONE_DIFFERS.format(change="sys.argv[-1] = 'model=far/net.py:mlp'")
    command = "train", "digits.yaml", "device=cpu", "train.steps=2", "model=near/net.py:mlp"
    errors = run_ranks(2, "-c", program, *command, code=code).stderr
    assert ("model.name is net.py:mlp with checksum" in errors) == bool(edit)
