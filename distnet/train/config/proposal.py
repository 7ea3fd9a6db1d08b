"""A first config for a data set, as ``distnet init`` prints it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from distnet.data import Dataset
from distnet.data.files.source import Unclear, listed
from distnet.train.config.data_section import PLACES, Data
from distnet.train.config.own_data import data_section
from distnet.train.config.reader import write_yaml
from distnet.train.config.recommendations import Setting, recommend

GUESS = "A guess, since the files do not say. Check it."
TARGETS = {
    "class": "Classes",
    "multilabel": "Labels, of which a sample may have several",
    "number": "Numbers to predict",
    "mask": "Classes in the masks",
}


def propose(source: str, arguments: Sequence[str]) -> str:
    """The config's text. Where the files are unclear, it has the likeliest key, and says so."""
    data = data_section(source, arguments)
    guessed = set()
    while True:
        try:
            dataset = data.build()
            break
        except Unclear as unclear:
            if unclear.key in guessed:
                raise
            guessed.add(unclear.key)
            data.options[unclear.key] = unclear.guess

    own = {
        key: Setting(value, GUESS if key in guessed else "") for key, value in _chosen(data).items()
    }
    sections = recommend(dataset, data.feeding.patch)
    sections["data"] = own | {key: x for key, x in sections["data"].items() if key not in own}
    lines = [_comment(line) for line in _summary(dataset)]
    for name, settings in sections.items():
        lines.append(f"{name}:")
        for key, (value, reason) in settings.items():
            lines += [f"  {_comment(reason)}"] * bool(reason) + [f"  {key}: {_flow(value)}"]
    return "\n".join(lines) + "\n"


def _chosen(data: Data) -> dict[str, Any]:
    """The keys that the user has set. Paths under this folder count from it."""
    defaults: dict[str, Any] = data.defaults() | {"augment": []}
    chosen = {
        key: value
        for key, value in data.as_section().items()
        if value != defaults.get(key) or key in data.feeding.model_fields_set
    }
    for key in chosen.keys() & PLACES:
        value = chosen[key]
        chosen[key] = [*map(_from_here, value)] if isinstance(value, list) else _from_here(value)
    return chosen


def _from_here(value: object) -> object:
    if not isinstance(value, str) or not Path(value).is_relative_to(Path.cwd()):
        return value
    relative = str(Path(value).relative_to(Path.cwd()))
    return f"./{relative}" if relative.startswith("~") else relative


def _summary(dataset: Dataset) -> list[str]:
    description = dataset.description
    shape = " × ".join(str(length or "any") for length in description.shape)
    lines = [
        f"{dataset.name}: {len(dataset.train):,} samples to train on and {len(dataset.val):,} to "
        f"validate on, of shape {shape}.",
        f"{TARGETS[description.target]}: {listed(description.class_names)}.",
    ]
    if features := description.recipe.get("features"):
        lines.append(f"Inputs: {listed(feature['name'] for feature in features)}.")
    return lines


def _comment(text: str) -> str:
    """One line, whatever the names in it hold."""
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)


def _flow(value: Any) -> str:
    """A value on one line."""
    # The config's own writer knows what needs quotes.
    document: Any = yaml.compose(write_yaml({"": [value]}))
    node = document.value[0][1]
    node.flow_style = True
    for text in _scalars(node):
        text.style = text.style if text.value.isprintable() else '"'
    return yaml.serialize(node, allow_unicode=True, width=math.inf).strip()[1:-1]


def _scalars(node: yaml.Node) -> list[yaml.ScalarNode]:
    if isinstance(node, yaml.ScalarNode):
        return [node]
    inner = [x for item in node.value for x in (item if isinstance(item, tuple) else [item])]
    return [scalar for child in inner for scalar in _scalars(child)]
