"""The report in Chromium: that of a real run, and one whose every name is markup."""

import json
import shutil
import subprocess
import sys

import pytest

from distnet.tools.report import write_report

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NAMES = [
    "<script>document.title = 'ran'</script>",
    '"><img src="x.png" onerror="document.title = \'ran\'">',
    "</style></svg></pre>&amp; {{ 7 * 7 }} $x^2$ 猫",
    "long" * 60,
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(params=[1280, 360])
def visit(browser, request):
    """Opens a file, which has to ask for nothing else, log nothing and fit the window's width."""
    page, events = browser.new_page(viewport={"width": request.param, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error.message))

    def open_page(path):
        page.goto(path.absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        return page

    yield open_page
    assert events == [page.url]
    page.close()


@pytest.fixture(scope="module")
def trained(browser, tmp_path_factory):
    """The folder of a short run, with the report that the command has made of it."""
    folder = tmp_path_factory.mktemp("trained")

    def distnet(*arguments):
        command = [sys.executable, "-m", "distnet", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True, timeout=240)

    distnet("train", "digits.yaml", "model=mlp", "train.steps=30", "device=cpu", "out=run")
    assert distnet("report", "run") == "run/report.html\n"
    return folder / "run"


def test_the_page_shows_what_a_real_run_has_measured(trained, visit):
    summary = json.loads((trained / "summary.json").read_text())
    evaluation = json.loads((trained / "evaluation.json").read_text())
    page = visit(trained / "report.html")

    assert page.inner_text(".tiles dd") == f"{summary['val_accuracy']:.2%}"
    curves = " ".join(page.locator("#curves figcaption").all_inner_texts())
    for title in ("Training loss", "Validation accuracy", "Learning rate", "Loss scale"):
        assert title in curves
    assert page.locator("#curves .means").first.bounding_box()["width"] > 100
    assert page.locator(".bar .compute").bounding_box()["width"] > 0
    counts = page.locator(".confusion tr + tr td").all_inner_texts()
    assert counts == [str(count) for row in evaluation["confusion"] for count in row]
    widths = page.locator(".gallery img").evaluate_all("all => all.map(x => x.naturalWidth)")
    assert widths == [8] * len(evaluation["worst"]) != []
    assert "name: mlp" in page.inner_text("#config")


@pytest.mark.parametrize("runs", [1, 2])
def test_names_stay_text(make_run, visit, runs):
    names = [*NAMES, "not UTF-8 \udcff"]
    shown = [*NAMES, "not UTF-8 \N{REPLACEMENT CHARACTER}"]
    evaluation = {
        "class_names": names,
        "per_class": {"recall": [1] * 5},
        "confusion": [[1] * 5] * 5,
        "worst": [{"place": x, "label": x, "predicted": x, "loss": None} for x in names],
    }
    folders = [
        make_run(
            f"<b id='{number}'>&lt;",
            [{"step": 1, "epoch": 1, "loss": 1}],
            {"state": "failed", "error": NAMES[0]},
            evaluation,
            {"data": {"path": NAMES[number + 1]}},
        )
        for number in range(runs)
    ]
    page = visit(write_report(folders))

    assert page.locator("script, img, b").count() == 0
    assert folders[0] in page.inner_text("body")
    assert NAMES[0] in page.inner_text(".error")
    assert NAMES[runs] in page.inner_text("#scores")
    for place in (".per-class tbody th", ".confusion tr + tr th", ".gallery .note", "dd.strong"):
        assert page.locator(place).all_text_contents() == shown * runs
