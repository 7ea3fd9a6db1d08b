"""From a source to a data set: hold out a part, learn from the rest, and apply that to both."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distnet.data.dataset import Dataset, Split
from distnet.data.description import Description, Target
from distnet.data.files.arrays.layout import any_size, fits
from distnet.data.files.coding import Classes, Coding, learn_coding
from distnet.data.files.holdout import hold_out, strata_of
from distnet.data.files.labels import Labels, read_labels
from distnet.data.files.masks import coded_masks, learn_mask_coding
from distnet.data.files.source import VERSION, Recipe, Source
from distnet.data.files.statistics import measure
from distnet.data.samples import Samples, as_samples, common_shape
from distnet.errors import Refused
from distnet.graph.node import Array

DEFAULT_SHARE = 0.1


def assemble(
    name: str,
    source: Source,
    val: float | Callable[[Recipe], Source] | None,
    known: Description | None,
    *,
    target: Target | None = None,
    classes: Classes = (),
    version: int = VERSION,
) -> Dataset:
    """``val`` is a share, or opens a second source once the recipe is known."""
    target = known.target if known else target or source.target
    labels = _labels(source, target)
    train_rows, val_rows = _divide(source, labels, val, is_training=known is None)
    recipe = recipe_of(known) if known else {"version": version, **source.learn(train_rows)}
    if classes == "sorted":
        classes = sorted(labels.names) if labels else ()
    learned = known or source.description
    if learned:
        coding = _learned_coding(learned, classes)
    else:
        named = classes or source.classes
        if labels is None:
            coding = learn_mask_coding(source, recipe, train_rows, named)
        else:
            coding = learn_coding(labels, train_rows, named)
        # The key says what each label means, whatever the files call it.
        coding = replace(coding, by_name=version > 1 and not classes)

    inputs = fitting_inputs(source, recipe, coding.target)
    train = Split(inputs.subset(train_rows), _encode(source, labels, coding, recipe, train_rows))
    if callable(val):
        source = val(recipe)
        labels = _labels(source, coding.target)
        inputs = fitting_inputs(source, recipe, coding.target)
        val_rows = np.arange(len(source))
        if source.held_out is not None and not source.description:
            val_rows = np.flatnonzero(source.held_out)
    held_out = Split(inputs.subset(val_rows), _encode(source, labels, coding, recipe, val_rows))

    description = learned or _describe(train, coding, recipe)
    shape = inputs.shape if known else common_shape([description.shape, inputs.shape])
    is_marked = source.description.has_unlabelled if source.description else bool(source.ignored)
    has_unlabelled = description.has_unlabelled or is_marked
    description = replace(description, shape=shape, has_unlabelled=has_unlabelled)
    return Dataset(name, train, held_out, description)


def recipe_of(known: Description) -> Recipe:
    """A saved model's recipe. That of a known data set or an imported model is just the shape."""
    return {**known.recipe, "shape": list(known.shape), "target": known.target}


def fitting_inputs(source: Source, recipe: Recipe, target: Target) -> Samples:
    """The source's inputs, if a model that was made for ``recipe`` can take them."""
    inputs, wanted = source.inputs(recipe), tuple(recipe["shape"])
    # A window slides over inputs of any size, for masks.
    required = any_size(wanted) if target == "mask" else wanted
    if fits(inputs.shape, required):
        return inputs
    misfits = (row for row in range(len(inputs)) if not fits(inputs.shape_of(row), required))
    row = next(misfits, 0)
    raise Refused(
        f"{inputs.place(row)} has shape {inputs.shape_of(row)}, "
        f"but the model's inputs have {wanted}."
    )


def _learned_coding(learned: Description, classes: Classes) -> Coding:
    coding = Coding.of(learned)
    # An imported model's outputs are only numbered, and the key says which label is which.
    if not learned.recipe and isinstance(classes, list) and len(classes) == learned.classes:
        return replace(coding, values=tuple(classes))
    return coding


def _labels(source: Source, target: Target | None) -> Labels | None:
    return None if target == "mask" else read_labels(source, target)


def _divide(
    source: Source, labels: Labels | None, val: object, is_training: bool
) -> tuple[Array, Array]:
    """The rows to train on, and those to validate on."""
    rows = np.arange(len(source))
    share = val if isinstance(val, int | float) else DEFAULT_SHARE
    if share == 1 and not is_training:
        return rows[:0], rows
    if not 0 < share < 1:
        raise Refused(f"data.val should be a share between 0 and 1, or a path, not {share:g}.")
    if source.held_out is not None:
        if val is None:
            return rows[~source.held_out], rows[source.held_out]
        if source.description and not callable(val):
            raise Refused(
                "A packed file keeps its two parts. Give val=... to distnet pack instead."
            )
        rows = rows if source.description else rows[~source.held_out]
    if callable(val):
        return rows, rows[:0]
    strata = strata_of(labels.values[rows], labels.target) if labels else np.zeros(len(rows))
    held_out = hold_out(strata, None if source.groups is None else source.groups[rows], share)
    return rows[~held_out], rows[held_out]


def _encode(
    source: Source, labels: Labels | None, coding: Coding, recipe: Recipe, rows: Array
) -> Array | Samples:
    if labels is not None:
        return coding.encode(source, labels, rows)
    return coded_masks(source, coding, recipe).subset(rows)


def _describe(train: Split, coding: Coding, recipe: Recipe) -> Description:
    inputs = as_samples(train.inputs)
    recipe = {**recipe, **coding.as_recipe()}
    mean, std = measure(inputs)
    description = Description(inputs.shape, coding.names, mean, std, coding.target, recipe=recipe)
    if coding.target != "number":
        return replace(description, has_unlabelled=bool(coding.ignored))
    numbers = np.asarray(train.labels, np.float64)
    return replace(
        description,
        target_mean=tuple(numbers.mean(axis=0).tolist()),
        target_std=tuple(deviation or 1.0 for deviation in numbers.std(axis=0).tolist()),
    )
