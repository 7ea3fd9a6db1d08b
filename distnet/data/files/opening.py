"""The ``data`` section for a user's own files, and the same files without labels."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from annotated_types import Ge, Le, MinLen

from distnet.data.dataset import Dataset
from distnet.data.description import Description, Target
from distnet.data.files.assembly import assemble, fitting_inputs, recipe_of
from distnet.data.files.locations import expand, stem_and_suffix
from distnet.data.files.readers import open_source, sources_by_kind
from distnet.data.files.source import VERSION, Keys, Recipe, Source, version_of
from distnet.data.samples import Joined, Samples

Paths = str | Annotated[list[str], MinLen(1)]
Names = str | int | list[str]
Side = Annotated[int, Ge(1), Le(8192)]


def from_files(
    known: Description | None = None,
    version: int = VERSION,
    /,
    *,
    path: Paths,
    val: float | Paths | None = None,
    inputs: Names | None = None,
    labels: Names | None = None,
    groups: str | None = None,
    target: Target | None = None,
    classes: list[str] | dict[int | str, str] | Literal["sorted"] | None = None,
    size: Side | tuple[Side, Side] | Literal["own"] | None = None,
    channels: Literal[1, 3, "first", "last", "absent"] | None = None,
    per_file: bool | None = None,
    ignore: Names | None = None,
    categories: Names | None = None,
    separator: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    header: bool | Annotated[int, Ge(1)] | None = None,
    encoding: str | None = None,
    folder: str | None = None,
) -> Dataset:
    """The data set in the files at ``path``. docs/data.md explains the forms and the keys.

    With ``known``, a saved model's description, nothing is learned from the files, and a ``val``
    of 1 makes all of them the validation part. The shape is still that of these files.
    Without ``known``, they are read by the rules of ``version``.
    """
    keys = Keys(
        inputs=_names(inputs),
        labels=_names(labels),
        groups=groups,
        target=known.target if known else target,
        size=size,
        channels=channels,
        per_file=per_file,
        ignore=_names(ignore),
        categories=_names(categories),
        separator=separator,
        decimal=decimal,
        header=header,
        encoding=encoding,
        folder=folder,
        recipe=recipe_of(known) if known else {},
        version=version_of(known.recipe) if known else version,
    )
    paths = _names(path)
    name = posixpath.basename(stem_and_suffix(paths[0].rstrip("/"))[0])
    second = partial(_second_source, val, keys) if isinstance(val, str | list) else val
    source = open_source(expand(paths), keys)
    return assemble(
        name, source, second, known, target=target, classes=classes or (), version=keys.version
    )


def read_inputs(paths: Sequence[str], known: Description) -> Samples:
    """The samples in files that need no labels, prepared as the model's validation samples were."""
    recipe = recipe_of(known)
    keys = Keys(target=known.target, recipe=recipe, labelled=False, version=version_of(recipe))
    sources = sources_by_kind(expand(paths), keys)
    parts = [fitting_inputs(source, keys.recipe, known.target) for source in sources]
    return parts[0] if len(parts) == 1 else Joined(parts)


def _second_source(path: Paths, keys: Keys, recipe: Recipe) -> Source:
    keys = replace(keys, recipe=recipe, groups=None, version=version_of(recipe))
    return open_source(expand(_names(path)), keys)


def _names(given: Names | None) -> tuple[str, ...]:
    if given is None:
        return ()
    return (str(given),) if isinstance(given, str | int) else tuple(map(str, given))
