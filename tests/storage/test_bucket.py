"""Runs whose out is an S3 URL."""

import json
import signal

import pytest

from tests.clusters.sandbox import wait_until
from tests.conftest import BIN
from tests.train.conftest import SMALL

SECOND_SAVE = b"run/checkpoints/step-00000008.h5 HTTP"
OWN_LOOP = """
import sys
import distnet as dn
with dn.Checkpoints(sys.argv[1], dn.nn.Linear(2, 2), keep=1) as checkpoints:
    print(checkpoints.save(checkpoints.resume() + 1), checkpoints.save_model())
"""


@pytest.fixture
def out(bucket):
    return f"out=s3://{bucket.root}/run"


@pytest.fixture
def local_model(train, tmp_path):
    train()
    return (tmp_path / "run/model.safetensors").read_bytes()


def ended(job, code):
    output, errors = job.communicate(timeout=240)
    assert job.returncode == code, output + errors
    return output + errors


@pytest.mark.forks
def test_a_run_resumes_from_a_url_and_leaves_nothing_on_the_host(start, bucket, out, tmp_path):
    bucket["run/notes.txt"] = b"mine"
    ended(start(out, "train.steps=8", launcher=(BIN / "mpirun", "-n", "2")), 0)
    said = ended(start(out, "checkpoint.keep=2"), 0)
    assert f"Resuming from s3://{bucket.root}/run/checkpoints/step-00000008.h5" in said
    assert {name.removeprefix("run/") for name in bucket} == {
        *(
            "config.yaml",
            "metrics.jsonl",
            "summary.json",
            "evaluation.json",
            "model.safetensors",
            "best.safetensors",
        ),
        *("checkpoints/step-00000008.h5", "checkpoints/step-00000012.h5"),
        *("logs/rank-0.log", "logs/rank-1.log", "notes.txt"),
    }
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]

    earlier = dict(bucket)
    notes = earlier.pop("run/notes.txt")
    ended(start(out, "train.steps=1", "--fresh"), 0)
    assert json.loads(bucket["run/summary.json"])["steps"] == 1
    assert {name: bucket[name.replace("run/", "run.old-1/")] for name in earlier} == earlier
    assert bucket["run/notes.txt"] == notes


@pytest.mark.forks
def test_a_save_waits_for_a_server_that_comes_back(start, link, bucket, out, local_model):
    link.cut_at = SECOND_SAVE
    job = start(out)
    assert any("Trying again" in line for line in job.stderr)
    link.mend()
    ended(job, 0)
    assert bucket["run/model.safetensors"] == local_model


@pytest.mark.forks
def test_a_server_that_stays_away_fails_the_run_and_loses_no_checkpoint(
    start, link, bucket, out, local_model, tmp_path
):
    link.cut_at = SECOND_SAVE
    said = ended(start(out, "checkpoint.retry_for=0.1"), 1)
    assert f"Cannot save to s3://{bucket.root}/run" in said
    assert "Traceback" not in said
    [unsent] = tmp_path.glob("tmp/*/run/checkpoints/step-00000008.h5")
    assert str(unsent.parents[1]) in said

    link.mend()
    # A dead job's lease would hold up the next for 20 s.
    del bucket["run/.lease"]
    assert "Resuming from" in ended(start(out), 0)
    assert bucket["run/model.safetensors"] == local_model


def test_a_live_run_shows_its_status_and_keeps_a_second_job_out(start, bucket, out, run_ranks):
    def status():
        url = out.removeprefix("out=")
        return json.loads(run_ranks(1, "-m", "distnet", "status", url, "--json").stdout)

    job = start(out, "train.steps=100000000", "checkpoint.every=null", "train.eval_every=null")
    wait_until(lambda: "run/progress.json" in bucket)
    assert "Another job is using s3://" in ended(start(out), 2)
    assert status()["state"] == "running"
    job.send_signal(signal.SIGUSR1)
    ended(job, 75)
    stopped = status()
    assert (stopped["state"], stopped["checkpoint_step"]) == ("stopped", stopped["step"])


@pytest.mark.usefixtures("link")
@pytest.mark.parametrize(
    ("url", "message"),
    [("s3://mistyped/run", "bucket does not exist"), ("s4://bucket/run", "Protocol not known")],
)
@pytest.mark.forks
def test_a_url_that_leads_nowhere_is_refused(start, url, message):
    assert message in ended(start(f"out={url}"), 2)


@pytest.mark.forks
def test_a_loop_of_ones_own_saves_to_a_url(run_ranks, bucket):
    url = f"s3://{bucket.root}/own"
    run_ranks(1, "-c", OWN_LOOP, url)
    printed = run_ranks(1, "-c", OWN_LOOP, url).stdout
    assert printed.split() == [f"{url}/step-00000002.h5", f"{url}/model.safetensors"]
    assert set(bucket) == {"own/step-00000002.h5", "own/model.safetensors"}


def test_a_local_run_imports_neither_fsspec_nor_ray(run_ranks):
    imports = run_ranks(1, "-X", "importtime", "-m", "distnet", "train", *SMALL).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in imported
    assert not imported & {"fsspec", "ray", "distnet.runs.storage.mirror"}
