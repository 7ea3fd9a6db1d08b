"""The parts of a checkpoint and the files of a model, whoever sees the folder."""

import json
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from distnet.checkpoint import model_writer
from distnet.checkpoint.loading import open_model
from distnet.formats.checkpoint import read_checkpoint
from distnet.tools.conversion import convert
from tests.sharding.conftest import DIGITS, summary_of, write_llama

pytestmark = pytest.mark.forks

SMALL_FILE_BYTES = 4000
RUN = (*DIGITS, "device=cpu", "schedule=constant", "checkpoint.every=4", "checkpoint.keep=2")
SHARDED = ("-m", "distnet", "train", *RUN, "train.shard=parameters")
# Each rank but the first works in a folder of its own, as on a host that has no shared disk.
APART = """
import os, sys
import numpy as np
import distnet as dn

rank = dn.comm.world().rank
if rank:
    os.makedirs(f"host-{rank}", exist_ok=True)
    os.chdir(f"host-{rank}")
model = dn.train(sys.argv[1], sys.argv[2:]).model
np.savez("state.npz", **model.state())
"""


def load(source):
    return open_model(str(source)).model


def arrays_of(run, step):
    arrays = read_checkpoint(run / f"checkpoints/step-{step:08}.h5").arrays
    return {
        (x, name): np.asarray(array).tobytes() for x in arrays for name, array in arrays[x].items()
    }


def test_a_damaged_part_passes_its_checkpoint_over_and_is_kept(run_ranks, tmp_path):
    run, folder = tmp_path / "run", tmp_path / "run/checkpoints"
    run_ranks(2, *SHARDED, "train.steps=12", "out=run")
    assert len(list(folder.iterdir())) == 2 * 3
    wanted = arrays_of(run, 12)
    damaged = max(folder.glob("step-00000012-part-*"))
    content = bytearray(damaged.read_bytes())
    content[-9] ^= 1
    damaged.write_bytes(content)
    # What a killed save leaves behind.
    stray = shutil.copy(damaged, folder / "step-00000016-part-00001-of-00002-0123abcd.h5")
    (run / "summary.json").unlink()

    errors = run_ranks(2, *SHARDED, "train.steps=12", "out=run").stderr
    assert f"its part {damaged.name} does not match its checksum" in errors
    assert "Resuming from run/checkpoints/step-00000008.h5" in errors
    assert arrays_of(run, 12) == wanted
    assert damaged.read_bytes() == content
    assert not stray.exists()

    min(read_checkpoint(folder / "step-00000012.h5").arrays["model"]["0.weight"].paths).unlink()
    errors = run_ranks(1, *SHARDED, "train.steps=16", "out=run").stderr
    assert "cannot be read" in errors
    assert "Resuming from run/checkpoints/step-00000008.h5" in errors


def test_ranks_that_cannot_see_the_folder_save_and_resume_through_rank_0(run_ranks, tmp_path):
    run_ranks(2, *SHARDED, "train.steps=12", "out=seen")
    for steps in (8, 12, 12):
        settings = *RUN, "train.shard=parameters", f"train.steps={steps}", "out=run"
        run_ranks(2, "-c", APART, *settings)
    assert arrays_of(tmp_path / "run", 12) == arrays_of(tmp_path / "seen", 12)
    assert not list(tmp_path.glob("host-1/**/*.h5"))
    wanted = load(tmp_path / "seen").state()
    np.testing.assert_equal(load(tmp_path / "run").state(), wanted)
    np.testing.assert_equal(dict(np.load(tmp_path / "host-1/state.npz")), wanted)


def test_the_model_of_a_sharded_run_is_whole_on_any_rank_and_trains_on(run_ranks):
    program = (
        "import sys, numpy as np, distnet as dn\n"
        "first = dn.train(sys.argv[1], [*sys.argv[2:], 'out=first'])\n"
        "still = [*sys.argv[2:], 'out=second', 'optimizer.lr=0']\n"
        "second = dn.train(sys.argv[1], still, model=first.model)\n"
        "if dn.comm.world().rank == 1:\n"
        "    saved = dn.models.mlp((8, 8, 1), 10, hidden=[3])\n"
        "    dn.load_weights(saved, first.out)\n"
        "    np.testing.assert_equal(second.model.state(), saved.state())\n"
    )
    run_ranks(2, "-c", program, Path(__file__).with_name("version-2") / "job.yaml", "train.steps=2")


def test_a_whole_checkpoint_resumes_sharded(run_ranks, tmp_path):
    exact = "train.exact=true"
    run_ranks(1, *SHARDED, exact, "train.steps=8", "out=alone")
    run_ranks(1, *SHARDED, exact, "train.steps=4", "out=run")
    assert not read_checkpoint(tmp_path / "run/checkpoints/step-00000004.h5").parts
    run_ranks(2, *SHARDED, exact, "train.steps=8", "out=run")
    assert arrays_of(tmp_path / "run", 8) == arrays_of(tmp_path / "alone", 8)
    assert not (tmp_path / "run/model.safetensors").exists()


def test_a_part_that_cannot_be_written_fails_the_run_on_all_ranks(run_ranks, tmp_path):
    limited = (
        "import resource, signal, distnet as dn\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "if dn.comm.world().rank: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
        "from distnet.cli import main; main()"
    )
    run_ranks(2, *SHARDED, "train.steps=4", "train.eval_every=null", "out=run")
    before = sorted((tmp_path / "run/checkpoints").iterdir())
    settings = *SHARDED[2:], "train.steps=10", "train.eval_every=null", "out=run"
    errors = run_ranks(2, "-c", limited, *settings, code=1).stderr
    assert "Cannot save run/checkpoints/step-00000008.h5: File too large" in errors
    assert sorted((tmp_path / "run/checkpoints").iterdir()) == before


def test_the_stored_files_of_format_version_2_open_and_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "copy"))
    stored = load("run").state()
    made_anew = dn.train("job.yaml", ["train.steps=2", "out=anew"]).model.state()
    for name, value in made_anew.items():
        np.testing.assert_allclose(stored[name], value, atol=1e-6)
    resumed, whole = (dn.train("job.yaml", ["train.steps=4", f"out={x}"]) for x in ("run", "whole"))
    assert "Resuming from" in Path("run/logs/rank-0.log").read_text()
    for name, value in whole.model.state().items():
        np.testing.assert_allclose(resumed.model.state()[name], value, atol=1e-6)


@pytest.fixture(scope="module")
def run_in_several_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    write_llama(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(model_writer, "MAX_FILE_BYTES", SMALL_FILE_BYTES)
        return folder, dn.train("llama.yaml", ["device=cpu", "out=run"])


class TestModelInSeveralFiles:
    @pytest.fixture
    def run(self, run_in_several_files, tmp_path, monkeypatch):
        """The result of a run, with a copy of its files in the working folder."""
        folder, result = run_in_several_files
        monkeypatch.chdir(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
        monkeypatch.setattr(model_writer, "MAX_FILE_BYTES", SMALL_FILE_BYTES)
        assert result.out == Path("run")
        return result

    def test_the_index_has_the_hubs_form_and_lists_every_tensor(self, run):
        from safetensors.numpy import load_file

        index = json.loads((run.out / "model.safetensors.index.json").read_text())
        files = set(index["weight_map"].values())
        assert files == {path.name for path in run.out.glob("model-*")}
        assert len(files) > 2
        found = {
            name: load_file(run.out / file)[name] for name, file in index["weight_map"].items()
        }
        np.testing.assert_equal(found, run.model.state())
        assert index["metadata"]["total_size"] == sum(x.nbytes for x in found.values())

    def test_it_opens_by_each_of_its_names_and_is_read_when_needed(self, run):
        for name in ("run", "run/model.safetensors", "run/model.safetensors.index.json"):
            model = load(name)
            assert not any(x.memory.is_made for x in model.variables().values())
            np.testing.assert_equal(model.state(), run.model.state())

    @pytest.mark.parametrize("name", ["run", "run/model.safetensors"])
    def test_it_opens_at_a_url(self, run, name, monkeypatch):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                state = load(f"http://127.0.0.1:{server.server_port}/{name}").state()
            finally:
                server.shutdown()
        np.testing.assert_equal(state, run.model.state())

    def test_convert_does_not_hide_it_under_one_file(self, run):
        shutil.copytree("run", "copy")
        with pytest.raises(dn.Refused, match=r"index\.json"):
            convert("run", "copy/model.safetensors")
        assert not Path("copy/model.safetensors").exists()

    def test_another_run_starts_from_it(self, run):
        settings = [
            "device=cpu",
            "model.weights=run",
            "optimizer.lr=0",
            "train.steps=1",
            "out=next",
        ]
        np.testing.assert_equal(dn.train("llama.yaml", settings).model.state(), run.model.state())

    def test_a_damaged_file_is_named_and_the_model_is_made_again(self, run):
        damaged = min(run.out.glob("model-*"))
        damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
        with pytest.raises(dn.Refused, match=f"{damaged.name} is damaged"):
            load("run")
        dn.train("llama.yaml", ["device=cpu", "out=run"])
        np.testing.assert_equal(load("run").state(), run.model.state())
        assert damaged.with_name(f"{damaged.name}.damaged-1").exists()

    def test_a_fresh_run_moves_all_its_files_aside(self, run, tmp_path):
        dn.train("llama.yaml", ["device=cpu", "out=run", "train.steps=1"], fresh=True)
        np.testing.assert_equal(load("run.old-1").state(), run.model.state())
        assert summary_of(run.out)["steps"] == 1
