"""How a table is laid out, judged from its first rows: the separator, and where its cells start."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from distnet.data.files.names import tidy
from distnet.data.files.readers import is_picture
from distnet.data.files.source import Keys
from distnet.data.files.tables.numbers import is_missing, is_number
from distnet.errors import Refused

SEPARATORS = ("\t", ";", ",", "|")
WORDS = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
COMMENTS = ("#", "```")
HEAD_ROWS = 200
HEAD_CELLS = 50_000
FEWEST_HEAD_ROWS = 20

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Row | None
    rows: list[Row]
    """The first rows of data that are not blank."""
    rows_above: int
    start: int
    """Where the data starts in the text."""


def find_dialect(path: str, text: str, keys: Keys, expected: Collection[str]) -> Dialect:
    """``expected`` has names that only a header would hold."""
    separator, skipped = _separator(text, keys), _rows_above_header(keys)
    if len(separator) != 1:
        raise Refused(f"data.separator should be one character, tab or space, not {separator}.")
    rows, ends = _head(text, separator, skipped)
    filled = [number for number, row in enumerate(rows) if any(row) and not _is_comment(row)]
    if not filled and skipped:
        raise Refused(f"{path} has nothing from row {keys.header} on, which data.header names.")
    if not filled:
        raise Refused(f"{path} is empty.")
    numeric = numeric_columns([rows[number] for number in filled[len(filled) // 2 :]])
    if keys.header is None or isinstance(keys.header, bool):
        first = _first_row(rows, filled, numeric)
    else:
        first = skipped
    below = [rows[number] for number in filled if number > first]
    has_header = bool(keys.header)
    if keys.header is None:
        has_header = _is_header(rows[first], below, numeric, expected)
    if not has_header:
        return Dialect(separator, None, [rows[first], *below], first, ends[first])
    start = first + 1
    if below and below[0] is rows[start] and _is_units(rows[start], numeric):
        start, below = start + 1, below[1:]
    header = [rows[first][0].removeprefix("# "), *rows[first][1:]] if rows[first] else []
    return Dialect(separator, header, below, start, ends[start])


def without_comments(text: str, keys: Keys) -> str:
    """Where spaces divide cells, a comment looks like a row. NumPy writes its header as one."""
    if not re.search("^#", text, re.M) or _separator(re.sub("(?m)^#.*", "", text), keys) != " ":
        return text
    last = re.match(r"(?:#.*\n)*#(.*)\n(?!#)(.*)", text)
    if last and len(last[1].split()) == len(last[2].split()):
        text = text[: last.start(1) - 1] + text[last.start(1) :]
    return re.sub("(?m)^#.*", "", text)


def numeric_columns(rows: list[Row]) -> set[int]:
    """The columns in which most cells that have a value are numbers."""
    return {
        column
        for column, cells in enumerate(itertools.zip_longest(*rows, fillvalue=""))
        if sum(1 if is_number(cell) else -1 for cell in set(cells) if not is_missing(cell)) > 0
    }


def _rows_above_header(keys: Keys) -> int:
    """Those that ``data.header`` passes over by naming a row."""
    return 0 if keys.header is None or isinstance(keys.header, bool) else keys.header - 1


def _head(text: str, separator: str, skipped: int) -> tuple[list[Row], list[int]]:
    """The first rows, and where in the text each starts. The ``skipped`` ones count as blank."""
    ends = [0]
    position = 0

    def advance(line: re.Match[str]) -> str:
        nonlocal position
        position = line.end()
        return line[0].strip() + "\n" if separator == " " else line[0]

    rows: list[Row] = []
    cells = 0
    lines = map(advance, re.finditer(r".*\n|.+", text))
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            rows.append([tidy(cell) for cell in row] if len(rows) >= skipped else [])
            ends.append(position)
            cells += len(rows[-1])
            count = len(rows) - skipped
            if count >= HEAD_ROWS or (cells > HEAD_CELLS and count >= FEWEST_HEAD_ROWS):
                break
    except csv.Error:
        # With the wrong separator, a wide row is one cell that is too long.
        pass
    return rows, ends


def _separator(text: str, keys: Keys) -> str:
    """The character that cuts the most rows into the same number of cells."""
    if keys.separator:
        return WORDS.get(keys.separator, keys.separator)
    if declared := re.match(r'"?sep=(.)"?\n', text):
        return declared[1]

    def head(separator: str) -> list[Row]:
        return _head(text, separator, _rows_above_header(keys))[0]

    def agreement(separator: str) -> float:
        rows = [row for row in head(separator) if any(row) and not _is_comment(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0) / max(1, len(rows))

    best = max(SEPARATORS, key=agreement)
    # A column of paths may have spaces in them.
    has_paths = any(is_picture(row[0]) for row in head(best) if row)
    return " " if agreement(best) < 0.3 and agreement(" ") > 0.5 and not has_paths else best


def _is_comment(row: Row) -> bool:
    return row[0].startswith("sep=") or (row[0].startswith(COMMENTS) and not any(row[1:]))


def _is_units(row: Row, numeric: set[int]) -> bool:
    """Whether a row has units over the numbers, or dashes where they have none."""
    cells = [cell for column, cell in enumerate(row) if column in numeric and cell]
    words = [cell for cell in cells if not is_missing(cell)]
    has_nothing_else = "-" in cells and len(cells) == sum(map(bool, row))
    return (len(words) > 1 or has_nothing_else) and not any(map(is_number, cells))


def _first_row(rows: list[Row], filled: list[int], numeric: set[int]) -> int:
    """The header, or the first row of data. Titles and notes above it have fewer cells."""
    counts = {number: sum(map(bool, rows[number])) for number in filled}
    usual = sorted(counts.values())[len(counts) // 2]

    def is_data(number: int) -> bool:
        cells = [cell for column, cell in enumerate(rows[number]) if column in numeric]
        has_numbers = any(map(is_number, cells)) and all(
            is_number(cell) or is_missing(cell) for cell in cells
        )
        return has_numbers or any(map(is_picture, rows[number]))

    full = [number for number in filled if 2 * counts[number] > usual]
    first_data = next((number for number in full if is_data(number)), None)
    if first_data is None:
        return next(number for number in full if counts[number] >= max(usual - 1, min(usual, 2)))
    # Of equally full rows, the header is the first of the block that lies nearest to the data.
    above = [number for number in full if number < first_data] or [first_data]
    fullest = [n for n in above if counts[n] == max(map(counts.__getitem__, above))]
    return max(number for number in fullest if number - 1 not in fullest)


def _is_header(row: Row, below: list[Row], numeric: set[int], expected: Collection[str]) -> bool:
    if any(map(is_picture, row)):
        return False
    if any(cell in expected for cell in row if not is_number(cell)):
        return True
    if numeric:
        # pandas numbers the columns that have no names.
        is_counted = len(row) > 2 and row[:-1] == [str(number) for number in range(len(row) - 1)]
        cells = [cell for column, cell in enumerate(row) if column in numeric]
        return is_counted or any(not is_number(cell) and not is_missing(cell) for cell in cells)
    repeated = [any(other[n : n + 1] == [cell] for other in below) for n, cell in enumerate(row)]
    return 2 * sum(repeated) <= len(row)
