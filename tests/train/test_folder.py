"""What each rank writes to a run's folder."""

import json
import logging

import numpy as np
import pytest

from distnet.checkpoint.train_state import TrainState
from distnet.config import load_config
from distnet.errors import Refused
from distnet.runs.folder import RunFolder

logger = logging.getLogger("distnet")


def opened(folder, keeps_line=lambda line: True):
    folder.claim()
    folder.open(load_config("digits.yaml").as_yaml(), keeps_line, keeps_best=True)
    return folder


def test_metrics_are_strict_json_that_a_reader_sees_at_once(tmp_path):
    with opened(RunFolder(tmp_path)) as folder:
        folder.append_metrics({"step": np.int32(1), "loss": np.float32(0.5)})
        folder.append_metrics({"step": 2, "loss": float("nan")})
        lines = folder.metrics_path.read_text().splitlines()
    assert [*map(json.loads, lines)] == [{"step": 1, "loss": 0.5}, {"step": 2, "loss": None}]


@pytest.mark.parametrize("torn", [b'{"step": 2, "lo', b"\0\0\xff\0", b"2"])
def test_a_resumed_job_drops_what_comes_again_and_a_torn_line(tmp_path, torn):
    trained, evaluated = {"step": 2, "loss": 1}, {"step": 2, "val_loss": 1}
    with opened(RunFolder(tmp_path)) as folder:
        for line in (trained, evaluated, {"step": 3, "loss": 1}):
            folder.append_metrics(line)
        folder.write_summary({"state": "stopped"})
    folder.metrics_path.write_bytes(folder.metrics_path.read_bytes() + torn)
    (folder.checkpoints_path / ".step-00000003.h5.123.part").touch()

    with opened(RunFolder(tmp_path), TrainState(step=2, last=evaluated).includes):
        assert (
            folder.metrics_path.read_text() == f"{json.dumps(trained)}\n{json.dumps(evaluated)}\n"
        )
    with opened(RunFolder(tmp_path), TrainState(step=2).includes):
        assert folder.metrics_path.read_text() == f"{json.dumps(trained)}\n"
    assert not folder.summary_path.exists()
    assert not any(folder.checkpoints_path.iterdir())


@pytest.mark.parametrize(("rank", "shown"), [(0, "news\n"), (3, "")])
def test_every_rank_logs_and_only_the_first_writes_the_rest(tmp_path, capsys, rank, shown):
    (tmp_path / "logs").mkdir()
    with opened(RunFolder(tmp_path, rank)) as folder:
        folder.start_logging()
        logger.debug("detail")
        logger.info("news")
        folder.append_metrics({})
        folder.write_summary({})
    logger.info("after the run")
    log = (tmp_path / "logs" / f"rank-{rank}.log").read_text()
    assert [line.split()[-1] for line in log.splitlines()] == ["detail", "news"]
    assert capsys.readouterr().err == shown
    rest = {".lock", "checkpoints", "config.yaml", "metrics.jsonl", "summary.json"}
    assert {path.name for path in tmp_path.iterdir()} == {"logs", *(() if rank else rest)}


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match="choose another folder"):
        opened(RunFolder(tmp_path / "file"))


def test_of_two_jobs_that_find_no_run_only_one_starts_it(tmp_path):
    with RunFolder(tmp_path) as slower:
        slower.claim()
        with opened(RunFolder(tmp_path)) as faster:
            faster.append_metrics({"step": 1})
        with pytest.raises(Refused, match="Another job"):
            slower.open("", lambda line: False, keeps_best=False)
    assert faster.metrics_path.read_text() == '{"step": 1}\n'
