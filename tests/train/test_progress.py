"""Progress as a log and as a terminal get it, on a clock that the test moves."""

import pytest

from distnet.runs.progress import Progress


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")


def run(**options):
    """25 steps of a second each, after a long compilation."""
    with Progress(25, clock=iter(range(100, 200)).__next__, **options) as progress:
        for step in range(1, 26):
            progress.update(step, step / 10, 0.5, 1234.0)
        progress.evaluation(25, 2.5, {"val_loss": 0.25, "val_accuracy": 0.975})


def test_a_log_gets_a_line_every_ten_seconds_and_the_last(capsys):
    run()
    assert capsys.readouterr().err.splitlines() == [
        "step 1/25  epoch 0.1  loss 0.5000  1,234 samples/s",
        "step 11/25  epoch 1.1  loss 0.5000  1,234 samples/s  0:00:14 left",
        "step 21/25  epoch 2.1  loss 0.5000  1,234 samples/s  0:00:04 left",
        "step 25/25  epoch 2.5  loss 0.5000  1,234 samples/s",
        "step 25/25  epoch 2.5  validation loss 0.2500  accuracy 97.50%",
    ]


def test_a_terminal_gets_a_bar_that_is_redrawn(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    run()
    output, shown = capsys.readouterr()
    assert output == ""
    assert all(part in shown for part in ["━", "\r", "step 2/25", "accuracy 97.50%"])


def test_other_ranks_are_silent(capsys):
    run(enabled=False)
    assert capsys.readouterr() == ("", "")
