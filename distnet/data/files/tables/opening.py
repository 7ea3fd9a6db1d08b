"""Telling from its first lines whether a text file is a table, a list of files or libsvm."""

import itertools
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from distnet.data.files.locations import exists, listed_path, missing_file
from distnet.data.files.parts import choose_parts, part_of
from distnet.data.files.readers import is_picture, kind_of, open_source
from distnet.data.files.source import Keys, Source
from distnet.data.files.tables.text import read_text
from distnet.errors import Refused
from distnet.urls import is_url

FIRST_LINES = 20
SPARSE_LINE = re.compile(r"([-+.,\deE]+\s+)?(qid:\d+\s+)?\d+:[-+.\w]+(\s+\d+:|\s*(#|$))")
PATH_AND_LABEL = re.compile(r"^[ \t]*(\S.*?\.\w{3,4}(?:\.gz)?)[ \t]+(?=\S)", re.M)


def open_texts(paths: Sequence[str], keys: Keys) -> Source:
    if keys.labelled and len(paths) > 1:
        # Beside a training file, only those count whose names say that they are held out.
        parts = choose_parts({part_of(path) for path in paths})
        paths = [path for path in paths if part_of(path) in parts]
    texts = {path: read_text(path, keys.encoding) for path in paths}
    lines = _first_lines(texts[paths[0]])
    if not lines:
        raise Refused(f"{paths[0]} is empty.")
    if all(kind_of(line.strip("\"'")) == "array" for line in lines):
        files = [file for path, text in texts.items() for file in _listed_arrays(path, text)]
        # Caffe's files hold stacks of samples.
        return open_source(files, keys if keys.per_file else replace(keys, per_file=False))
    if 2 * sum(bool(SPARSE_LINE.match(line)) for line in lines) > len(lines):
        from distnet.data.files.tables.libsvm import Libsvm, SparseFile

        return Libsvm([SparseFile(path, text) for path, text in texts.items()], keys)

    from distnet.data.files.tables.source import open_tables
    from distnet.data.files.tables.table import Table

    if not keys.separator and all(map(_is_path_and_label, lines)):
        # In Caffe's lists of images, a path may hold the space that also ends it.
        texts = {path: PATH_AND_LABEL.sub("\\1\t", text) for path, text in texts.items()}
        keys = replace(keys, separator="\t")
    tables = [Table(path, text, keys) for path, text in texts.items()]
    # A competition's test file has no labels.
    width = max(len(table.names) for table in tables) if keys.labelled else 0
    tables = [one for one in tables if part_of(one.path) != "test" or len(one.names) >= width]
    return open_tables(tables, keys)


def _first_lines(text: str) -> list[str]:
    lines = (match[0].strip() for match in re.finditer(".+", text))
    return list(itertools.islice((x for x in lines if x and x[0] != "#"), FIRST_LINES))


def _is_path_and_label(line: str) -> bool:
    if re.search("[,;\t|]", line):
        return False
    match = PATH_AND_LABEL.match(line)
    return is_picture(line) or bool(match and is_picture(match[1]))


def _listed_arrays(path: str, text: str) -> list[str]:
    """The files that a list names, from its own folder or from the nearest above that has them."""
    names = [(row, line.strip().strip("\"'")) for row, line in enumerate(text.split("\n"), 1)]
    names = [(row, name) for row, name in names if name and not name.startswith("#")]
    if not names:
        raise Refused(f"{path} is empty.")
    # Caffe's lists count from where Caffe was started, which is usually above them.
    steps = posixpath.dirname(path).split("/")
    # A URL ends at its scheme and host, and a local path at the working folder.
    fewest_steps = 3 if is_url(path) else 0
    folders = ["/".join(steps[:count]) for count in reversed(range(fewest_steps, len(steps) + 1))]
    folder = next((x for x in folders if exists(listed_path(x, names[0][1]))), folders[0])
    files = [listed_path(folder, name) for _, name in names]
    for (row, _), file in zip(names, files, strict=True):
        if not exists(file):
            raise missing_file(f"{path} row {row}", file, "Paths count from the list's folder.")
    return files
