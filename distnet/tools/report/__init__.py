"""One self-contained HTML page about some runs."""

from collections.abc import Sequence
from pathlib import Path

from distnet.runs.inputs import inputs_of_model
from distnet.runs.ownership import REPORT, is_report
from distnet.runs.storage.locating import locate
from distnet.runs.storage.outputs import check_output
from distnet.tools.pages import check_destination, write_page
from distnet.tools.report import charts, classes, overview
from distnet.tools.report.record import read_record


def write_report(
    runs: Sequence[str | Path], out: Path | None = None, *, overwrite: bool = False
) -> Path:
    """Write the page about ``runs``, which are folders or URLs, and give its path.

    By default it is in the folder of a single local run, and else in the working directory.
    """
    if out is None:
        place = locate(runs[0]) if len(runs) == 1 else None
        out = (place if isinstance(place, Path) else Path()) / REPORT
    check_destination(out, ".html", ".htm")
    inputs = (place for run in runs for place in inputs_of_model(run))
    check_output(out, inputs, is_own=is_report, overwrite=overwrite)
    records = [read_record(run) for run in dict.fromkeys(runs)]
    write_page(
        out,
        Path(__file__).with_name("page.html"),
        records=records,
        scores=overview.scores(records),
        facts=overview.facts(records),
        differences=overview.differences(records),
        charts=charts.charts_of(records),
        rank_times=[overview.rank_times(record) for record in records],
        outcomes=[classes.outcome_of(record.evaluation) for record in records],
    )
    return out
