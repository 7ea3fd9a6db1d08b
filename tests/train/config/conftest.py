"""Loading a config from text, as the file run.yaml in the working directory."""

from pathlib import Path

import pytest

from distnet.config import load_config
from distnet.errors import Refused


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, **options):
        Path("run.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config("run.yaml", overrides, **options)

    return load


@pytest.fixture
def refusal(load):
    def refusal(content, *overrides):
        with pytest.raises(Refused) as caught:
            load(content, *overrides)
        return str(caught.value)

    return refusal
