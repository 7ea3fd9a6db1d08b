"""W&B, offline, and MLflow, in a local database, hold each line of a run's metrics once."""

import json
import os
import socket
import struct
import sys
import time

import pytest

import distnet as dn
from distnet.config.loading import load_config
from distnet.runs.trackers.selection import _flattened

MLFLOW = "train.mlflow.uri=sqlite:///store.db", "train.mlflow.experiment=trials"
WANDB_BLOCK = 2**15


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Neither library may contact anything, or use the settings of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB__DISABLE_STATS": "true",
        "WANDB__DISABLE_MACHINE_INFO": "true",
        "WANDB__DISABLE_META": "true",
        **{f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def logged(folder, name):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line[name]) for line in lines if name in line]


def wandb_records(path):
    """The file is a LevelDB log: blocks of fragments, of which kinds 1 and 4 end a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, record = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + 7 : place + 7 + length]
        place += 7 + length
        if -place % WANDB_BLOCK < 7:
            place += -place % WANDB_BLOCK
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def as_dict(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_a_resumed_run_goes_on_in_both_trackers_and_a_fresh_one_starts_anew(train, tmp_path):
    pytest.importorskip("wandb")
    mlflow = pytest.importorskip("mlflow")
    keys = (*MLFLOW, "train.wandb=true", "train.wandb.project=trials", "train.log_every=2")
    run = tmp_path / "run"

    def crash(line):
        if line["step"] == 10:
            raise RuntimeError("crash")

    # The trackers get step 10, and the next job starts before it.
    with pytest.raises(RuntimeError, match="crash"):
        train(*keys, callbacks=[crash])
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/store.db")
    experiments = [client.get_experiment_by_name("trials").experiment_id]
    assert [found.info.status for found in client.search_runs(experiments)] == ["FAILED"]
    train(*keys, "train.steps=14")

    [found] = client.search_runs(experiments)
    assert (found.info.status, found.info.run_name) == ("FINISHED", "run")
    assert (found.data.params["train.steps"], found.data.tags["train.steps"]) == ("12", "14")
    first, last = (list(wandb_records(x)) for x in sorted(tmp_path.glob("wandb/offline*/*.wandb")))
    runs = {(x.run.run_id, x.run.project) for x in [*first, *last] if x.HasField("run")}
    assert runs == {(found.data.tags["distnet.id"], "trials")}
    assert [x.exit.exit_code for x in [*first, *last] if x.HasField("exit")] == [1, 0]
    [config] = (x for record in last if "train.steps" in (x := as_dict(record.config.update)))
    assert (config["train.steps"], config["model.widths"]) == (14, [8])

    rows = [as_dict(record.history.item) for record in last if record.HasField("history")]
    assert [step for step, _ in logged(run, "loss")] == [2, 4, 6, 8, 10, 12, 14]
    for name, tag in ("loss", "train/loss"), ("val_accuracy", "val/accuracy"):
        history = client.get_metric_history(found.info.run_id, tag)
        assert sorted((metric.step, metric.value) for metric in history) == logged(run, name)
        assert [(row["step"], row[tag]) for row in rows if tag in row] == logged(run, name)

    train(*MLFLOW, "train.steps=2", fresh=True)
    assert len(client.search_runs(experiments)) == 2


def test_a_server_that_never_answers_holds_up_only_the_end(train, capsys):
    pytest.importorskip("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        uri, calls = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}", []

        def await_call(line):
            if not calls:
                calls.append((server.accept()[0], time.monotonic()))

        keys = f"train.mlflow.uri={uri}", "train.mlflow.timeout=0.5"
        assert train(*keys, callbacks=[await_call]).summary["state"] == "finished"
    [(connection, called)] = calls
    connection.close()
    assert time.monotonic() - called < 20
    assert "train.mlflow may not have got all metrics" in capsys.readouterr().err


def test_a_tracker_that_fails_gives_a_warning_without_credentials(train, tmp_path, capsys):
    pytest.importorskip("mlflow")
    assert train("train.mlflow.uri=unknown://me:hunter2@store").summary["state"] == "finished"
    shown = capsys.readouterr().err
    assert shown.count("train.mlflow: Training goes on without it") == 1
    assert "hunter2" not in shown + (tmp_path / "run/logs/rank-0.log").read_text()


def test_the_settings_that_are_sent_hold_no_credentials():
    uri = "train.mlflow.uri=https://me:hunter2@localhost"
    sections = load_config("digits.yaml", [uri]).as_sections()
    sections["data"] |= {
        "hf_token": "hunter2",
        "tokenizer": "bytes",
        "parts": [{"apiKey": "hunter2"}],
    }
    settings = dict(_flattened(sections))
    assert settings["data.tokenizer"] == "bytes"
    assert "hunter2" not in json.dumps(settings)


@pytest.mark.parametrize("key", ["wandb", "mlflow"])
def test_a_missing_library_is_refused_before_anything_is_written(train, tmp_path, monkeypatch, key):
    monkeypatch.setitem(sys.modules, key, None)
    with pytest.raises(dn.Refused, match=rf"distnet\[{key}\]"):
        train(f"train.{key}=true")
    assert not (tmp_path / "run").exists()
    assert train(f"train.{key}=null").summary["state"] == "finished"


def test_a_misspelt_option_is_refused_with_the_right_one():
    with pytest.raises(dn.Refused, match=r"train\.wandb\.projcet is not a setting.*project"):
        load_config("digits.yaml", ["train.wandb.projcet=x"])
