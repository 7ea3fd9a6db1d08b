"""A repository in several files, from a local server that answers as the Hub or a mirror does."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from distnet.data.text import Tokenizer
from tests.huggingface.small import make
from tests.train.test_pretrained import local_hub  # noqa: F401

pytestmark = pytest.mark.forks


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "tiny"
    make("llama3").save_pretrained(folder, max_shard_size="50KB")
    Tokenizer.bytes().save(folder)
    (folder / "modeling.py").write_text("raise SystemExit")
    return folder


@pytest.mark.parametrize("server", ["hub", "mirror"])
def test_a_fetched_model_opens_without_the_server(
    server, request, run_ranks, tmp_path, monkeypatch
):
    environment, requests = request.getfixturevalue("local_hub")
    if server == "mirror":
        send = BaseHTTPRequestHandler.send_header

        def without_codes(handler, key, value):
            return None if key == "X-Error-Code" else send(handler, key, value)

        monkeypatch.setattr(BaseHTTPRequestHandler, "send_header", without_codes)
    (tmp_path / "corpus.txt").write_text("To be, or not to be. " * 50)
    (tmp_path / "job.yaml").write_text('model: "hf:someone/tiny"\ndata: {path: corpus.txt}\n')
    environment |= {"DISTNET_CACHE": str(tmp_path / "cache")}
    fetched = run_ranks(1, "-m", "distnet", "fetch", "job.yaml", "--json", env=environment)
    names = {file.name for file in (tmp_path / json.loads(fetched.stdout)["weights"]).iterdir()}
    assert names == {file.name for file in (tmp_path / "tiny").iterdir()} - {"modeling.py"}

    # A mirror's answers do not let the cache note which files the repository lacks.
    environment |= {"HF_HUB_OFFLINE": str(int(server == "mirror"))}
    requests.clear()
    command = "-m", "distnet", "convert", "hf:someone/tiny", "copy", "--transformers"
    run_ranks(1, *command, env=environment)
    assert (tmp_path / "copy/tokenizer.json").is_file()
    assert not requests
