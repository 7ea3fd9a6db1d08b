"""``model.weights``: where they may be, what a run does with them, and how they are fetched."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest

import distnet as dn
from distnet import models, nn
from distnet.checkpoint.loading import open_model
from distnet.checkpoint.pretrained import load_weights, save_weights
from distnet.config import load_config
from distnet.formats.safetensors import load_model

pytestmark = pytest.mark.forks

CARD = {
    "architecture": "resnet20",
    "num_classes": 3,
    "label_names": ["ant", "bee", "cow"],
    "pretrained_cfg": {"input_size": [1, 8, 8], "mean": [0.2], "std": [0.4], "crop_pct": 0.8},
}


@pytest.fixture
def repository(tmp_path):
    """A folder with the files of a repository in timm's form."""
    folder = tmp_path / "tiny"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CARD))
    save_weights(models.resnet20((8, 8, 1), 3), folder / "model.safetensors", pytorch=True)
    return folder


@pytest.fixture
def local_hub(repository, tmp_path):
    """Serves that as hf:someone/tiny. Gives the environment for it, and a list of the requests."""
    pytest.importorskip("huggingface_hub")
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            is_known = self.path.startswith("/someone/tiny/resolve/")
            file = repository / Path(self.path).name
            content = file.read_bytes() if is_known and file.exists() else b""
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound" if is_known else "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        yield environment, requests
        server.shutdown()


def test_frozen_pretrained_layers_and_their_statistics_outlast_training(train, device):
    train("train.steps=2", "out=first", f"device={device}")
    first, _ = load_model("first/model.safetensors")
    norm = next(name for name in first if "running_mean" in name).rpartition(".")[0]
    assert first[f"{norm}.running_mean"].any()

    train("train.steps=2", "model.weights=first", f"model.freeze={norm}", f"device={device}")
    second, description = load_model("run/model.safetensors")
    unchanged = {name for name in first if np.array_equal(first[name], second[name])}
    assert unchanged == {name for name in first if name.startswith(f"{norm}.")}
    assert "weights" not in description["model"]


def test_a_path_is_relative_to_its_config_and_need_not_exist_yet(tmp_path):
    (tmp_path / "a.yaml").write_text("model: {name: mlp, weights: w.safetensors}\ndata: digits")
    config = load_config(tmp_path / "a.yaml")
    assert config.model.weights == str(tmp_path / "w.safetensors")
    (tmp_path / "b.yaml").write_text(config.as_yaml())
    assert load_config(tmp_path / "b.yaml") == config


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("gone.safetensors", "gone.safetensors does not exist"),
        ("net.PT", "is a pickle"),
        ("memory://nets/net.pth", "is a pickle"),
        ("memory://nets/gone.safetensors", "Cannot download .*: it cannot be found"),
        (".", "has no model.safetensors or best.safetensors"),
    ],
)
def test_weights_that_cannot_be_used_are_refused_before_any_work(train, weights, expected):
    with pytest.raises(dn.Refused, match=f"^command line: .*{expected}"):
        train(f"model.weights={weights}")
    assert not Path("run").exists()


def test_the_copy_of_a_url_follows_changes_and_outlasts_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DISTNET_DATA", str(tmp_path / "data"))
    url, files, model = (
        "memory://copied/w.safetensors",
        fsspec.filesystem("memory"),
        nn.Linear(2, 2),
    )
    for _ in range(2):
        newest = nn.Linear(2, 2)
        save_weights(newest, tmp_path / "w.safetensors")
        files.put_file(str(tmp_path / "w.safetensors"), url)
        load_weights(model, url)
        np.testing.assert_equal(model.state(), newest.state())
    assert len(list((tmp_path / "data").rglob("*.safetensors"))) == 1

    files.rm_file(url)
    load_weights(later := nn.Linear(2, 2), url)
    np.testing.assert_equal(later.state(), newest.state())
    assert "Using the earlier copy" in caplog.text


def test_a_repository_gives_its_preprocessing_and_class_names(repository):
    saved = open_model(str(repository))
    assert (saved.shape, saved.description.shape) == ((8, 8, 1), (10, 10, 1))
    assert saved.description.class_names == ("ant", "bee", "cow")
    np.testing.assert_allclose([saved.description.mean, saved.description.std], [[51], [102]])

    broken = CARD | {"pretrained_cfg": CARD["pretrained_cfg"] | {"std": [0]}}
    (repository / "config.json").write_text(json.dumps(broken))
    with pytest.raises(dn.Refused, match=r"config.json of .* pretrained_cfg.std.0"):
        open_model(str(repository))
    (repository / "config.json").write_text(json.dumps(CARD | {"architecture": "resnet26d"}))
    with pytest.raises(dn.Refused, match="not one of timm's ResNets that distnet can build"):
        open_model(str(repository))


def test_ranks_fetch_together_and_a_later_run_asks_the_hub_nothing(local_hub, run_ranks, tmp_path):
    environment, requests = local_hub
    job = "digits.yaml", "model.name=resnet20", "model.weights=hf:someone/tiny", "device=cpu"
    fetched = run_ranks(2, "-m", "distnet", "fetch", *job, "--json", env=environment)
    weights = Path(json.loads(fetched.stdout)["weights"])
    assert weights.read_bytes() == (tmp_path / "tiny/model.safetensors").read_bytes()

    requests.clear()
    short = "train.steps=1", "train.batch_size=8", "train.norm_group=8", "out=run"
    trained = run_ranks(1, "-m", "distnet", "train", *job, *short, env=environment)
    assert not requests
    assert "The head fc is replaced by a new one: it has 10 outputs" in trained.stderr
    _, description = load_model(tmp_path / "run/model.safetensors")
    np.testing.assert_allclose([description["mean"], description["std"]], [[51], [102]])


@pytest.mark.parametrize(
    ("source", "offline", "expected"),
    [
        ("hf:someone/other", "0", "is not on the Hugging Face Hub"),
        ("hf:someone/tiny", "0", "has no model.safetensors"),
        ("hf:someone/tiny", "1", "Run distnet fetch on a host that reaches the Hub"),
        ("hf:a/b/c", "0", "should name a repository"),
    ],
)
def test_a_failed_download_says_why(local_hub, repository, run_ranks, source, offline, expected):
    (repository / "model.safetensors").unlink()
    environment = local_hub[0] | {"HF_HUB_OFFLINE": offline}
    arguments = "-m", "distnet", "fetch", "digits.yaml", f"model.weights={source}"
    assert expected in run_ranks(1, *arguments, env=environment, code=2).stderr
