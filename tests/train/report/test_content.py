"""What a report says of runs in any state, of any target and of any size."""

import html
import json
import re
from pathlib import Path

import fsspec
import numpy as np
import pytest

import distnet as dn
from distnet.runs.storage.lock import Lock
from distnet.tools.report import write_report
from distnet.tools.report.charts import HEIGHT, charts_of
from distnet.tools.report.record import read_record
from distnet.tools.status import status_of

FINISHED = {"state": "finished", "steps": 4}


def losses(values):
    return [{"step": step, "epoch": step / 4, "loss": x} for step, x in enumerate(values, 1)]


def words(path):
    """The page's text, with single spaces."""
    body = Path(path).read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def read_off(chart, path):
    """The values that a reader finds for the points of ``path``, by the ticks' labels."""
    places, labels = zip(*chart.y_ticks[::-1], strict=True)
    heights = [float(y) for y in re.findall(r",([-\d.]+)", path)]
    assert 0 <= min(heights) <= max(heights) <= HEIGHT
    ticks = [float(label.replace("k", "e3").replace("M", "e6")) for label in labels]
    if chart.is_logarithmic:
        return np.exp(np.interp(heights, places, np.log(ticks)))
    return np.interp(heights, places, ticks)


@pytest.mark.parametrize(
    "values", [[2.3, 1.1, 0.4], [5, 1e-4, 3e30], [-3, 0, 2500], [7, 7], [-7], [0, 0], [1, 1.0001]]
)
def test_a_chart_shows_each_value_at_its_height(make_run, values):
    [chart] = charts_of([read_record(make_run(lines=losses(values)))])
    found = read_off(chart, chart.lines[0].means)
    if chart.is_logarithmic:
        found, values = np.log(found), np.log(values)
    np.testing.assert_allclose(found, values, atol=(np.ptp(values) or 7) / 500)
    assert len({label for _, label in chart.y_ticks}) == len(chart.y_ticks)


def test_a_curve_has_a_gap_where_the_loss_was_not_finite(make_run):
    [chart] = charts_of([read_record(make_run(lines=losses([3, 2, None, 1, None])))])
    [line] = chart.lines
    assert [piece.count(",") for piece in line.means.split("M")[1:]] == [2, 1]
    np.testing.assert_allclose(read_off(chart, line.marks), [1])


def test_a_long_run_makes_a_small_page_that_still_shows_a_single_spike(make_run):
    values = np.ones(50_000)
    values[12_345] = 9
    run = make_run(lines=losses(values.tolist()))
    [chart] = charts_of([read_record(run)])
    assert read_off(chart, chart.lines[0].band).max() == pytest.approx(9, abs=0.01)
    assert read_off(chart, chart.lines[0].means).max() < 1.1
    assert write_report([run]).stat().st_size < 20_000


def test_of_many_classes_the_weakest_and_the_most_confused_come_first(make_run):
    confusion, f1 = 50 * np.eye(1000, dtype=int) + 1, np.full(1000, 0.9)
    confusion[700, 31], f1[700] = 40, 0.25
    evaluation = {
        "class_names": [f"c{number}" for number in range(1000)],
        "per_class": {"f1": [None, *f1[1:]]},
        "confusion": confusion.tolist(),
    }
    page = write_report([make_run(evaluation=evaluation)])
    assert "lowest F1 first F1 c700 0.250 c1 0.900" in words(page)
    assert "the 20 most confused of 1,000 c31 c700" in words(page)
    assert "c700 40 51 1" in words(page)
    assert page.stat().st_size < 200_000


def test_of_many_ranks_the_one_that_holds_up_the_rest_is_shown(make_run):
    times = [{"compute": 6, "data": 1, "waiting": 3, "other": 0}] * 500
    times[321] = {"compute": 9, "data": 1, "waiting": 0, "other": 0}
    text = words(write_report([make_run(summary=FINISHED | {"seconds_per_rank": times})]))
    assert "compute 60.1% data 10.0% waiting 29.9%" in text
    assert "rank 321 10.0 s" in text
    assert len(re.findall(r"rank \d", text)) == 32


def test_a_regression_has_its_own_scores_in_the_report_and_the_status(make_run):
    scores = {"val_loss": 0.5, "val_mae": 12345.6, "val_rmse": 0.000123456, "val_r2": None}
    evaluation = {
        "target": "number",
        "class_names": ["price"],
        "per_class": {"mae": [12345.6], "r2": [None]},
        "confusion": None,
        "worst": [{"place": "row 7", "label": "3", "predicted": "9", "loss": 36, "picture": None}],
    }
    run = make_run(summary=FINISHED | scores, evaluation=evaluation)
    text = words(write_report([run]))
    assert "Validation MAE 12,346 Validation RMSE 0.0001235 Validation loss 0.5000" in text
    assert "MAE R² price 12,346 \N{EN DASH}" in text
    assert "true 3 predicted 9 loss 36 row 7" in text
    assert "accuracy" not in text + status_of(run).as_text()
    assert "validation MAE: 12,346" in status_of(run).as_text()
    assert scores.items() <= status_of(run).as_dict().items()


def test_a_language_models_run_shows_perplexity_speed_and_its_text_as_text(make_run):
    scores = {"val_loss": 2.0, "val_perplexity": 7.389, "val_tokens": 22307}
    lines = [{"step": n, "epoch": n / 10, "tokens_per_s": 1000 * n, "mfu": 0.4} for n in (1, 2, 9)]
    lines.append({"step": 9, "epoch": 0.9, **scores})
    samples = [{"prompt": "<|im_start|>user", "text": "<script>alert(1)</script> &amp;"}]
    run = make_run("run", lines, {"state": "finished", **scores}, {"text_samples": samples})
    page = write_report([run])
    assert "<script" not in page.read_text()
    for part in ("perplexity 7.389", "Tokens per second 2,000", "Validation tokens 22,307"):
        assert part in words(page)
    assert "<|im_start|>user <script>alert(1)</script> &amp;" in words(page)
    assert "Classes" not in words(page)
    titles = [chart.title for chart in charts_of([read_record(run)])]
    assert titles[1:] == ["Validation perplexity", "Tokens per second", titles[-1]]
    assert "MFU" in titles[-1]


def test_a_running_run_shows_its_last_evaluation(make_run):
    lines = [{"step": n, "epoch": n, "val_loss": 1, "val_accuracy": n / 10} for n in (1, 2)]
    lock = Lock(Path(make_run(lines=lines)))
    lock.acquire()
    try:
        assert "run running Validation accuracy 20.00%" in words(write_report(["run"]))
    finally:
        lock.release()


def test_a_killed_run_with_torn_files_shows_what_is_whole(make_run):
    folder = Path(make_run(lines=losses([3, 2])))
    with (folder / "metrics.jsonl").open("ab") as file:
        file.write(b'\0\0\xff\n[]\n7\n{"epoch": 1, "loss": "x"}\n{"step": 3, "epoch": 0.75, "lo')
    for name in ("summary.json", "evaluation.json", "config.yaml"):
        (folder / name).write_bytes(b'{"model": ["\xc3')
    assert "run failed The job ended without a word" in words(write_report([folder]))
    np.testing.assert_array_equal(read_record(folder).curves["loss"], [[0.25, 3], [0.5, 2]])


def test_several_runs_share_their_charts_and_show_the_settings_that_differ(make_run):
    for name, lr in (("a", 0.1), ("b", 0.2)):
        config = {"optimizer": {"name": "sgd", "lr": lr}, "out": name}
        make_run(name, losses([1, lr]), FINISHED | {"state": "stopped"}, config=config)
    assert write_report(["a", "b"]) == Path("report.html")
    assert "Config a b optimizer.lr 0.1 0.2 All settings of a" in words("report.html")
    [chart] = charts_of([read_record("a"), read_record("b")])
    ends = [read_off(chart, line.means)[-1] for line in chart.lines]
    assert ends == pytest.approx([0.1, 0.2], abs=0.01)


def test_a_run_at_a_url_is_reported_in_the_working_directory(make_run, tmp_path):
    url, files = f"memory://{tmp_path.name}/run", fsspec.filesystem("memory")
    evaluation = {"class_names": ["cat"], "per_class": {"recall": [0.5]}}
    files.put(make_run("run", losses([3, 2]), FINISHED, evaluation, {"seed": 7}), url, True)
    assert write_report([url]) == Path("report.html")
    assert re.search("finished.*Training loss.*cat 0.500.*seed: 7", words("report.html"))


@pytest.mark.parametrize(
    ("run", "out", "message"),
    [
        ("nowhere", None, "nowhere is not a run's folder"),
        ("run", "run/summary.json", r"should end in \.html"),
        ("run", "run/summary.json/a.html", "Cannot write run/summary.json/a.html"),
    ],
)
def test_a_report_that_cannot_be_made_changes_nothing(make_run, run, out, message):
    make_run(summary=FINISHED)
    before = sorted(Path().rglob("*"))
    with pytest.raises(dn.Refused, match=message):
        write_report([run], out and Path(out))
    assert sorted(Path().rglob("*")) == before
    assert json.loads(Path("run/summary.json").read_text()) == FINISHED
