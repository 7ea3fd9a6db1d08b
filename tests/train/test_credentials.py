"""A URL's password or token reaches its server, and nothing that is stored or shown."""

import base64
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import distnet as dn
from distnet.cli import app
from distnet.cli.ending import exit_code
from distnet.redaction import redact
from tests.train.conftest import contents

TABLE = ("a,b,label\n" + "".join(f"{x},{x % 7},{x % 2}\n" for x in range(40))).encode()
FORMS = ["http://me:{secret}@{host}/t.csv", "http://{host}/t.csv?Expires={secret}&sig={secret}"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a@2x.png", "https://REDACTED@host/a@2x.png"),
        ("https://token@host/a", "https://REDACTED@host/a"),
        ("s3://KEY:se/cr+et@bucket/a", "s3://REDACTED@bucket/a"),
        ("ftp://me:two words@host/a", "ftp://REDACTED@host/a"),
        ("https:/me:pw@host/job.yaml", "https:/REDACTED@host/job.yaml"),
        ("zip://a.csv::sftp://me:pw@host/a.zip", "zip://a.csv::sftp://REDACTED@host/a.zip"),
        ("https://h/a?X-Amz-Date=1&v=2&X-Amz-Signature=f", "https://h/a?v=2&REDACTED"),
        ("Cannot read https://h/a b?se=1&sig=x%3D: no.", "Cannot read https://h/a b?REDACTED: no."),
        ("403, url='https://h/a?api_key=x'", "403, url='https://h/a?REDACTED'"),
        ("retries exceeded with url: /a?token=x (", "retries exceeded with url: /a?REDACTED ("),
        ("https://h/a?t=0123456789abcdefghijkl", "https://h/a?REDACTED"),
        ("http://host:8080/a@2x.png?download=1&id=0123456789abcdefghijkl", None),
        ("abfs://container@account.dfs.core.windows.net/a", None),
        ("github://owner:repository@main/a.csv", None),
        ("hf:timm/resnet18@main and photos/what?key=1.png", None),
    ],
)
def test_credentials_go_and_the_rest_of_a_text_stays(text, expected):
    assert redact(text) == redact(redact(text)) == (expected or text)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        is_allowed = self.server.secret in self.path + login.decode()
        self.send_response(200 if is_allowed else 403)
        self.send_header("Content-Length", str(len(TABLE)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(TABLE)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(params=FORMS)
def url_with(request, tmp_path, monkeypatch):
    """Makes a secret the only one that the server takes, and gives the table's URL with it."""
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text("model: mlp\ntrain: {steps: 2, batch_size: 16}\nout: run\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def url_with(secret):
            server.secret = secret
            return request.param.format(secret=secret, host=f"127.0.0.1:{server.server_port}")

        yield url_with
        server.shutdown()


def run(command, code=0):
    assert exit_code(app, command.split()) == code


def test_no_file_and_no_output_holds_the_secret_and_a_new_one_is_no_change(url_with, capsys):
    pytest.importorskip("onnx")
    run(f"train job.yaml data.path={url_with('HUSH1')} data.val=0.5")
    url = url_with("HUSH2")
    run(f"train job.yaml data.path={url} data.val=0.5 train.steps=3")
    run("eval run", code=2)
    run(f"eval run data.path={url} --json")
    for command in "init {}", "pack {} packed.h5", "report run", "convert run model.onnx":
        run(command.format(url))
    for out in "", "--json", "--out out.csv", "--out out.h5":
        run(f"predict run {url} {out}")

    shown = "".join(capsys.readouterr())
    assert "Resuming from" in shown
    assert "Give the whole URL again" in shown
    assert '"val_samples": 20' in shown
    assert "HUSH" not in shown
    assert [name for name, content in contents(Path()).items() if b"HUSH" in content] == []


@pytest.mark.parametrize("key", ["data.path", "model.weights", "data.mean", "out", "train.seed"])
def test_an_error_and_its_causes_do_not_quote_the_secret(url_with, key):
    outdated, _ = url_with("HUSH"), url_with("another")
    overrides = ["data.name=digits"] * (key != "data.path") + [f"{key}={outdated}"]
    with pytest.raises(dn.Refused) as caught:
        dn.train("job.yaml", overrides)
    assert "HUSH" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_a_report_leaves_out_what_an_earlier_version_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    Path("run/config.yaml").write_text("data:\n  path: https://me:HUSH@host/a?x=1&sig=HUSH\n")
    Path("run/summary.json").write_text('{"state": "failed", "error": "https://me:HUSH@host/a"}')
    run("report run")
    page = Path("run/report.html").read_text()
    assert "REDACTED@host/a" in page
    assert "HUSH" not in page
