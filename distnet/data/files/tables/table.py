"""A table's columns, as numbers or as text, and the row of the file that each sample is in."""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from distnet.data.files.locations import reading
from distnet.data.files.names import tidy
from distnet.data.files.source import Keys, listed
from distnet.data.files.tables.dialect import (
    COMMENTS,
    Dialect,
    find_dialect,
    numeric_columns,
    without_comments,
)
from distnet.data.files.tables.numbers import MARKS, find_decimal, is_missing, is_number, parse
from distnet.errors import Refused
from distnet.graph.node import Array
from distnet.spelling import suggestion

MOST_COLUMNS = 100_000
FIRST_ROWS = 3
TOTALS = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|average|mean):?", re.I)


def fold(name: str) -> str:
    return re.sub(r"[-_. ]", "", tidy(name)).casefold()


class Table:
    """Without a header, the columns have the names that training gave them, or count from 1."""

    def __init__(self, path: str, text: str, keys: Keys) -> None:
        self.path = path
        known = keys.recipe.get("header", ())
        text = without_comments(text, keys)
        dialect = find_dialect(path, text, keys, {*known, *keys.inputs, *keys.labels})
        if not dialect.rows:
            raise Refused(f"{path} has a header, but no rows below it.")
        numeric = numeric_columns(dialect.rows)
        cells = {row[n] for row in dialect.rows for n in numeric if n < len(row)}
        self.decimal = keys.decimal or find_decimal(
            path, sorted(cells), dialect.separator, keys.recipe.get("decimal")
        )
        self.has_header = dialect.header is not None
        # As floats, long identifiers would run together.
        long = {n for row in dialect.rows for n, x in enumerate(row) if len(x) > 15 and x.isdigit()}
        frame = _parse(path, text, dialect, numeric - long, self.decimal)
        frame = frame[_is_sample(frame, dialect, may_have_notes=keys.labelled or 0 in numeric)]
        if frame.empty:
            raise Refused(f"{path} has no rows of data.")
        self.rows = frame.index.to_numpy() + dialect.rows_above + 1
        self._columns = self._named(frame, dialect, keys)
        self.names = list(self._columns)
        self._by_fold = {fold(name): name for name in reversed(self.names)}

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, row: int) -> str:
        return f"{self.path} row {self.rows[row]}"

    def find(self, name: str) -> str | None:
        """The column of this name, in any case and spacing."""
        return name if name in self._columns else self._by_fold.get(fold(name))

    def require(self, name: str, reason: str) -> str:
        if found := self.find(name):
            return found
        advice = suggestion(name, self.names[:1000], f"Its columns are {listed(self.names)}.")
        raise Refused(f"{self.path} has no column {name}, {reason}. {advice}")

    def texts(self, name: str) -> Array:
        """The cells as text. Equal numbers have equal text."""
        return _mapped(self._columns[name], _text, object)

    def cells(self, name: str) -> list[str]:
        """The cells as they are typed, less the spaces around them."""
        return [cell.strip() if isinstance(cell, str) else "" for cell in self._columns[name]]

    def first_texts(self, name: str) -> list[str]:
        return [_text(cell) for cell in self._columns[name][:FIRST_ROWS]]

    def numbers(self, name: str) -> tuple[Array, Array]:
        """The cells as numbers, with NaN for the others, and which of those hold words."""
        column = self._columns[name]
        if column.dtype.kind in "iuf":
            return column.to_numpy(np.float64), np.zeros(len(column), bool)

        def number(cell: object) -> tuple[float, bool]:
            text = _text(cell)
            value = parse(text, self.decimal)
            return (np.nan, not is_missing(text)) if value is None else (value, False)

        values, is_word = _mapped(column, number, np.float64).T
        return values, is_word > 0

    def _named(self, frame: Any, dialect: Dialect, keys: Keys) -> dict[str, Any]:
        is_used = frame.notna().any().to_numpy()
        header = dialect.header
        if header is None:
            width = max(np.flatnonzero(is_used)[-1] + 1, min(map(len, dialect.rows)) - 1)
            header = _names_for(width, keys, {len(row) for row in dialect.rows})
        # R writes no name above its row names.
        elif all(len(row) == len(header) + 1 and row[-1] for row in dialect.rows):
            header = ["", *header]
        if is_used[len(header) :].any():
            row = frame.iloc[:, len(header) :].notna().any(axis=1).to_numpy().argmax()
            raise _too_long(self.place(row))
        columns = {}
        for number, name in enumerate(header):
            if name in columns:
                raise Refused(f"{self.path} has two columns named {name}. Rename one.")
            if name or is_used[number]:
                columns[name or f"Unnamed: {number}"] = frame[number]
        return columns


def _names_for(width: int, keys: Keys, widths: set[int]) -> list[str]:
    known = keys.recipe.get("header", ())
    unlabelled = [name for name in known if name not in keys.recipe.get("label_columns", ())]
    for names in (known, unlabelled):
        if names and len(names) >= width and len(names) in {width, *widths}:
            return list(names)
    return [str(number + 1) for number in range(width)]


def _parse(path: str, text: str, dialect: Dialect, numeric: set[int], decimal: str) -> Any:
    """Every row from the start of the data. Columns of plain numbers come as numbers."""
    width = max(map(len, [dialect.header or [], *dialect.rows]))
    if width > MOST_COLUMNS:
        raise Refused(f"{path} has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    with reading(path, "a table"):
        try:
            # The first row sets the width for pandas, which would cut or shift a longer one.
            ruler = dialect.separator.join("0" * width)
            frame = pd.read_csv(
                io.BytesIO(f"{ruler}\n{text[dialect.start :]}".encode()),
                sep=r"\s+" if dialect.separator == " " else dialect.separator,
                decimal=MARKS[decimal][0],
                header=None,
                dtype={column: object for column in range(width) if column not in numeric},
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise _too_long(f"{path} row {int(line[1]) + dialect.rows_above - 1}") from None
            if line := re.search(r"string starting at row (\d+)", str(error)):
                row = int(line[1]) + dialect.rows_above
                raise Refused(f"{path} row {row} opens a quote that is never closed.") from None
            raise
    return frame[1:].reset_index(drop=True)


def _too_long(place: str) -> Refused:
    return Refused(
        f"{place} has more cells than the table has columns. Put quotes around a cell that holds "
        "the separator, or set data.separator or data.header."
    )


def _is_sample(frame: Any, dialect: Dialect, may_have_notes: bool) -> Array:
    """False for blank rows, comments, the header again, and notes and totals at the end."""
    counts = frame.notna().sum(axis=1).to_numpy()
    firsts = _mapped(frame[0], _text, object)
    is_sample = counts > (firsts == "") * frame[0].notna().to_numpy()
    for row in np.flatnonzero(counts == 1):
        is_sample[row] &= not firsts[row].startswith(COMMENTS) or len(frame.columns) == 1
    if dialect.header and not is_number(dialect.header[0]):
        for row in np.flatnonzero(is_sample & (firsts == dialect.header[0])):
            cells = [_text(cell) for cell in frame.iloc[row, : len(dialect.header)]]
            is_sample[row] = cells != dialect.header
    for row in np.flatnonzero(is_sample)[::-1]:
        is_note = may_have_notes and counts[row] == 1 and len(frame.columns) > 2 and firsts[row]
        is_total = TOTALS.fullmatch(firsts[row]) and (firsts == firsts[row]).sum() == 1
        if not (is_total or (is_note and not is_number(firsts[row]))):
            break
        is_sample[row] = False
    return is_sample


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return tidy(str(cell))


def _mapped(column: Any, convert: Callable[[object], object], dtype: Any) -> Array:
    """``convert`` of each cell, worked out once for each distinct one."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    return np.array([convert(cell) for cell in cells.tolist()], dtype)[codes]
