"""What ``distnet eval`` finds out: a saved model's scores on labelled data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from distnet import comm
from distnet.data import Dataset
from distnet.data.description import Description
from distnet.data.files.source import listed
from distnet.data.samples import as_samples
from distnet.errors import Refused
from distnet.train import checksums
from distnet.train.applying.settings import config_of, predictor_for, window_of
from distnet.train.config import Config
from distnet.train.config.data_section import FILES, Data
from distnet.train.evaluation import Evaluation, Scores
from distnet.train.experiment import refusing_bad_shapes
from distnet.train.fitting import fitted, with_patches
from distnet.train.ignoring import with_one_ignored_label
from distnet.train.logs import tell
from distnet.train.pretrained import match_colours
from distnet.train.saved import Saved, open_model
from distnet.train.tables import score_text, table

MOST_CLASSES_SHOWN = 30
SAME_DATA = (
    "This is a copy of the run's data, so only its validation part is scored. To score the "
    "training samples too, add data.val=1."
)


@dataclass(frozen=True)
class Assessment:
    """``per_class`` and ``confusion``, whose rows are the true classes, follow ``class_names``."""

    data: str
    target: str
    class_names: tuple[str, ...]
    scores: Scores
    per_class: dict[str, list[float]]
    confusion: list[list[int]] | None

    def as_dict(self) -> dict[str, Any]:
        found = asdict(self)
        return found.pop("scores") | found

    def as_text(self) -> str:
        overall = [("data", self.data), ("samples", f"{self.scores['val_samples']:,}")]
        overall += [
            (name.removeprefix("val_"), score_text(name, value))
            for name, value in self.scores.items()
            if name != "val_samples"
        ]
        rows = [["", *self.per_class]]
        for index, class_name in enumerate(self.class_names):
            cells = [
                f"{values[index]:,}" if name == "support" else score_text(name, values[index])
                for name, values in self.per_class.items()
            ]
            rows.append([class_name, *cells])
        parts = [table(overall, "<<"), table(rows, "<" + ">" * len(self.per_class))]
        if self.confusion and len(self.confusion) > MOST_CLASSES_SHOWN:
            parts.append("The confusion matrix is too large to show. It is in --json.")
        elif self.confusion:
            named = zip(self.class_names, self.confusion, strict=True)
            rows = [["true \\ predicted", *self.class_names]]
            rows += [[class_name, *map(str, counts)] for class_name, counts in named]
            parts.append(table(rows, "<" + ">" * len(self.confusion)))
        return "\n\n".join(parts)


def assess(
    source: str, overrides: Iterable[str] = (), *, best: bool = False, factory: str | None = None
) -> Assessment:
    """Score a model on its run's validation part, or on all samples of other data."""
    with comm.job() as ranks:
        with ranks.agreed(), comm.busy("reading the model and the data"):
            saved = open_model(source, best=best, factory=factory)
            config = config_of(saved, overrides)
            dataset = _labelled_data(saved, config)
            for note in match_colours(saved.model, as_samples(dataset.val.inputs), dataset.shape):
                tell(note, ranks.rank)
            config = fitted(config, dataset.description)
            dataset = with_one_ignored_label(config.loss, dataset)
            share = math.ceil(len(dataset.val) / ranks.size)
            predictor = predictor_for(saved, config, dataset.description, share)
            with refusing_bad_shapes(config):
                evaluation = Evaluation(predictor, dataset.val, config.loss, ranks)
        with closing(predictor.readers):
            scores = evaluation.run()
    target, tables = dataset.description.target, evaluation.totals.tables()
    return Assessment(dataset.name, target, dataset.class_names, scores, **tables)


def _labelled_data(saved: Saved, config: Config) -> Dataset:
    data, known = config.data, saved.description
    if data.name != FILES:
        dataset = data.build()
        _check_fit(config, dataset, known)
        dataset = replace(dataset, description=replace(known, shape=dataset.shape))
    elif data.options["val"] is None:
        dataset = _unseen_samples(saved, data)
    else:
        dataset = data.build(known)
    if not len(dataset.val):
        raise Refused(f"{dataset.name} has no validation samples.")
    return with_patches(config, dataset, window_of(saved, dataset.shape))


def _check_fit(config: Config, dataset: Dataset, known: Description) -> None:
    """Whether a known data set has the model's inputs and classes. Numbered ones fit any names."""
    if dataset.shape[-1] != known.shape[-1] or len(dataset.shape) != len(known.shape):
        problem = f"samples of shape {dataset.shape}, but the model was made for {known.shape}"
        config.refuse("data.name", f"{dataset.name} has {problem}.")
    numbers = tuple(map(str, range(dataset.classes)))
    if known.target != "class" or known.class_names not in (dataset.class_names, numbers):
        theirs, own = listed(dataset.class_names), listed(known.class_names)
        config.refuse("data.name", f"{dataset.name} has the classes {theirs}; the model, {own}.")


def _unseen_samples(saved: Saved, data: Data) -> Dataset:
    """All of ``data`` is the validation part, unless it is the run's own data or a copy of it."""
    known, own, path = saved.description, _divided_data_of(saved), data.options["path"]
    # Naming a path has dropped the run's other keys, some of which decide what is held out.
    given = {key: value for key, value in data.options.items() if value is not None}
    if own and own.options["path"] == path:
        return _with_options(own, given).build(known)
    whole = _with_options(data, {"val": 1.0}).build(known)
    if own and len(whole.val) == saved.trained_on.get("count"):
        with suppress(Refused):
            divided = _with_options(own, given).build(known)
            found = checksums.training_samples(divided), checksums.glimpse(divided)
            if found == (saved.trained_on.get("samples"), saved.trained_on.get("glimpse")):
                tell(SAME_DATA, comm.world().rank)
                return divided
    return whole


def _divided_data_of(saved: Saved) -> Data | None:
    """The run's ``data`` section, if it held out a part of the files that it trained on."""
    with suppress(Refused):
        data = config_of(saved, ()).data
        if data.name == FILES and not isinstance(data.options["val"], str | list):
            return data
    return None


def _with_options(data: Data, options: dict[str, Any]) -> Data:
    return replace(data, options=data.options | options)
