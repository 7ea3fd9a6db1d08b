"""``distnet fetch``."""

import logging
from typing import TYPE_CHECKING

from distnet.cli.arguments import AsJson, ConfigName, Overrides
from distnet.cli.ending import busy_ranks
from distnet.cli.output import show, show_json

if TYPE_CHECKING:
    from distnet.config import Config


def fetch(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Download the data, the weights and the tokenizer of a config.

    A job can then run without the internet.
    """
    from distnet.checkpoint.pretrained import fetch_weights
    from distnet.config.loading import load_config
    from distnet.data.download import data_home

    with busy_ranks("reading the data"):
        logging.basicConfig(format="%(message)s")
        logging.getLogger("distnet").setLevel(logging.INFO)
        loaded = load_config(config, overrides or ())
        weights = fetch_weights(loaded.model) if loaded.model else None
        name, train_samples, val_samples = _read_data(loaded)
    folder = data_home() / name
    found = {
        "data": name,
        "train_samples": train_samples,
        "val_samples": val_samples,
        "folder": str(folder) if folder.is_dir() else None,
        "weights": str(weights) if weights else None,
    }
    if as_json:
        show_json(found)
        return
    place = "It needs no download."
    if found["folder"]:
        place = f"It is in {folder}, where jobs with DISTNET_DATA={data_home()} find it."
    show(f"{name} has {train_samples:,} + {val_samples:,} samples. {place}")
    if weights:
        show(f"The weights are in {weights}")


def _read_data(config: "Config") -> tuple[str, int, int]:
    """The data's name and the sizes of its two parts. Text is tokenized into the cache."""
    if not config.data.is_text:
        dataset = config.data.build()
        return dataset.name, len(dataset.train), len(dataset.val)
    model = config.model
    text = config.data.read_text(
        seed=config.train.seed,
        repository=model.repository if model else None,
        max_length=model.max_length if model else None,
        kind="classes" if model and model.is_causal is False else None,
    )
    return text.name, text.train_samples or 0, text.val_samples
