"""Tells text from tables and lists of files, for commands that have no model to go by."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from distnet.data.files.kinds import KINDS, kind_of
from distnet.data.files.locations import expand, files_under, is_folder, suffix_of
from distnet.data.files.tables.dialect import SEPARATORS
from distnet.data.text.decoding import BLOCK_CHARACTERS, open_text
from distnet.data.text.layouts import by_name, is_chat
from distnet.data.text.listing import PLAIN, list_files
from distnet.data.text.records import READERS
from distnet.data.text.source import TextFiles
from distnet.errors import Refused

# A table's cell has fewer words than this on average, and a document more characters than that.
MIN_WORDS_BETWEEN_SEPARATORS = 3
MIN_DOCUMENT_CHARACTERS = 200
NUMBER = re.compile(r"[-+]?[\d.,:]*\d[\d.,:eE+-]*")
FILE_NAME = re.compile(rf"\S({'|'.join(map(re.escape, KINDS))})\b", re.IGNORECASE)


def looks_like_text(paths: Sequence[str]) -> bool:
    """Whether the first file holds prose, chats, or a ``text`` field that is the main thing in it.

    A file that cannot be read is left to the other readers, which say what is wrong with it.
    """
    with suppress(Refused):
        first = expand(paths)[0]
        if is_folder(first):
            if any(kind_of(name) not in (None, "text") for name in files_under(first)):
                return False
            files = list_files([first]).files
            first = next((file for file in files if suffix_of(file) in READERS), files[0])
        # Latin-1 decodes any bytes, so that a wrong encoding is named by the right reader.
        for encoding in (None, "latin-1"):
            with suppress(Refused):
                return _holds_text(first, encoding)
    return False


def _holds_text(path: str, encoding: str | None) -> bool:
    if suffix_of(path) in PLAIN:
        with open_text(path, encoding) as file:
            return _is_prose(file.read(BLOCK_CHARACTERS))
    reader = READERS.get(suffix_of(path))
    record = next(reader(path, TextFiles(path=path, encoding=encoding)), None) if reader else None
    fields = by_name(record.fields) if record else {}
    if is_chat(fields):
        return not all(NUMBER.fullmatch(str(value)) for value in fields.values())
    text = fields.get("text")
    if not isinstance(text, str) or NUMBER.fullmatch(text):
        return False
    has_features = sum(bool(NUMBER.fullmatch(str(fields[x]))) for x in fields.keys() - {"id"}) > 1
    return not has_features or len(text) >= MIN_DOCUMENT_CHARACTERS


def _is_prose(head: str) -> bool:
    lines = [line for line in head.splitlines() if line.strip() and not line.startswith("#")]
    words = re.split(r"[\s,;|]+", " ".join(lines))
    if not lines or head.lstrip().startswith(('{"', '[{"')) or "\0" in head:
        return False
    if 3 * sum(bool(NUMBER.fullmatch(word)) for word in words) >= len(words):
        return False
    if 2 * sum(bool(FILE_NAME.search(line)) for line in lines) > len(lines):
        return False
    for separator in SEPARATORS:
        [(count, alike)] = Counter(line.count(separator) for line in lines).most_common(1)
        has_short_cells = len(words) < MIN_WORDS_BETWEEN_SEPARATORS * (count + 1) * len(lines)
        if count and alike >= 0.8 * len(lines) and has_short_cells:
            return False
    return True
