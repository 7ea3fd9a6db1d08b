"""``distnet fetch``."""

import logging

from distnet.cli.arguments import AsJson, ConfigName, Overrides
from distnet.cli.ending import busy_ranks
from distnet.cli.output import show, show_json


def fetch(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Download the data and weights of a config.

    A job can then run without the internet.
    """
    from distnet.checkpoint.pretrained import find_weights
    from distnet.config.loading import load_config
    from distnet.data.download import data_home

    with busy_ranks("reading the data"):
        logging.basicConfig(format="%(message)s")
        logging.getLogger("distnet").setLevel(logging.INFO)
        loaded = load_config(config, overrides or ())
        source = loaded.model.weights if loaded.model else None
        weights = find_weights(source, refresh=True).path if source else None
        dataset = loaded.data.build()
    folder = data_home() / dataset.name
    found = {
        "data": dataset.name,
        "train_samples": len(dataset.train),
        "val_samples": len(dataset.val),
        "folder": str(folder) if folder.is_dir() else None,
        "weights": str(weights) if weights else None,
    }
    if as_json:
        show_json(found)
        return
    place = "It needs no download."
    if found["folder"]:
        place = f"It is in {folder}, where jobs with DISTNET_DATA={data_home()} find it."
    show(f"{dataset.name} has {len(dataset.train):,} + {len(dataset.val):,} samples. {place}")
    if weights:
        show(f"The weights are in {weights}")
