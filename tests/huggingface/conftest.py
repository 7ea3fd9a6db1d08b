"""Folders in the Hub's layout, each made once."""

import functools

import pytest

from distnet.data.text import Tokenizer
from tests.huggingface.small import make


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives the folder of a small model by its name, with a tokenizer of bytes."""

    @functools.cache
    def saved(name):
        folder = tmp_path_factory.mktemp("repository")
        make(name).save_pretrained(folder)
        Tokenizer.bytes().save(folder)
        return folder

    return saved
