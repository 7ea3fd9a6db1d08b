"""Every code block of the README and the manual works. ``-rP`` shows what became of them."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import typer
from safetensors.numpy import load_file

import distnet as dn
from distnet.config import load_config
from distnet.huggingface.repository import Repository
from tests.docs.blocks import PAGES, blocks_of, file_name, tokens_of, try_block
from tests.docs.commands import CHECKED, PROGRAM
from tests.docs.stand_ins import ROOT, without_the_hub

pytestmark = pytest.mark.forks
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """A reader's folder, from which nothing can be downloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("DISTNET_DATA", os.devnull)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Several ranks would be refused where there is one GPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(Repository, "open", without_the_hub)
    yield
    for script in tmp_path.glob("*.py"):
        sys.modules.pop(script.stem, None)


@each_page
def test_the_blocks_of_a_page_work_in_order(page):
    names, outcomes = {"__name__": "__main__"}, Counter()
    for line, language, content in blocks_of(page):
        try:
            outcomes.update(try_block(language, content, names))
        except Exception as error:
            error.add_note(f"In the block at {page.relative_to(ROOT)}:{line}.")
            raise
    print(f"\n{page.name}: {dict(outcomes)}")


@each_page
def test_commands_flags_and_settings_in_the_text_exist(page):
    sections = load_config("digits.yaml").as_sections()
    inline = [child for token in tokens_of(page) for child in token.children or []]
    for text in (child.content for child in inline if child.type == "code_inline"):
        if command := re.match(r"distnet ([a-z]+)", text):
            options = [flag for each in PROGRAM.commands[command[1]].params for flag in each.opts]
            assert set(re.findall(r"--[a-z-]+", text)) <= {*options, "--help"}, text
        elif setting := re.match(r"(train|checkpoint|engine|comm)\.(\w+)($|[:=])", text):
            assert setting[2] in sections[setting[1]] or setting[2] in ("py", "sh"), text


@pytest.mark.parametrize(
    ("language", "content", "error", "message"),
    [
        ("sh", "distnet trian digits.yaml", AssertionError, "no command trian"),
        ("sh", "sbatch slurm/train.sh digits.yaml --frsh", typer.TyperException, "frsh"),
        ("sh", "ray job submit -- distnet train digits.yaml train.epoch=1", dn.Refused, "epochs"),
        ("sh", "distnet status runs/none", AssertionError, "runs/none"),
        ("sh", "curl example", AssertionError, "No test knows"),
        ("sh", "tensorboard --logdir runs", AssertionError, "Nothing in this block"),
        ("sh", 'pip install "distnet[cuda9]"', AssertionError, "^"),
        ("text", "distnet train digits.yaml", AssertionError, "holds a command"),
        ("toml", "a = 1", AssertionError, "No test knows"),
        ("yaml", "optimizer: {momentun: 0.9}", dn.Refused, "momentum"),
        ("python", "import distnet as dn\ndn.tensor(1).gone()", AttributeError, "gone"),
        ("python", "import distnet as dn\ndn.load_weights('hf:a/b')", TypeError, "source"),
    ],
)
def test_a_wrong_block_fails(language, content, error, message):
    with pytest.raises(error, match=message):
        try_block(language, content, {})


@pytest.mark.parametrize(
    "line",
    [
        "distnet train digits.yaml --launcher ray --workers 2",
        "distnet train digits.yaml --launcher slurm",
        "distnet train digits.yaml data.name=mnist",
        "distnet train cifar10-finetune.yaml",
        "distnet run examples/cifar10/loop.py",
        "distnet init mnist",
        "distnet status s3://bucket/run",
        "distnet predict hf:timm/resnet18.a1_in1k cat.jpg",
    ],
)
def test_what_needs_a_cluster_or_a_download_starts_nothing(line, monkeypatch):
    monkeypatch.delattr("subprocess.run")
    assert try_block("sh", line, {}) == [CHECKED]


def test_the_manuals_loop_gives_one_model_on_one_rank_and_on_four_with_a_stop(run_ranks):
    for _, _, content in blocks_of(ROOT / "docs/own-model.md"):
        if name := file_name(content):
            Path(name).write_text(content)
    printed = run_ranks(1, "-m", "distnet", "run", "loop.py").stdout
    assert float(printed.split()[-1]) < 0.3
    alone = load_file("runs/loop/model.safetensors")
    Path("runs").rename("alone")

    asking = "dn.comm.at_step(number); number == 30 and world.ask('stop')"
    Path("stops.py").write_text(
        Path("loop.py").read_text().replace("dn.comm.at_step(number)", asking)
    )
    run_ranks(2, "-m", "distnet", "run", "stops.py", code=75)
    assert "step 20" not in run_ranks(4, "-m", "distnet", "run", "loop.py").stdout
    for name, array in load_file("runs/loop/model.safetensors").items():
        np.testing.assert_allclose(array, alone[name], atol=1e-4, err_msg=name)
