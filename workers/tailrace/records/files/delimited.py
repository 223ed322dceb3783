"""CSV and TSV. The topology's own field names show where the header is and what separates the cells."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.compiled import Ints
from tailrace.errors import DataError
from tailrace.records.files.cells import ROWS_PER_CHUNK, Cells, Column, Unread, Wanted, find_columns, loosely

DELIMITERS = ",;\t|"
MOST_LINES_ABOVE_HEADER = 100
CELLS_PER_CHUNK = 200_000
_SAVE_AS_UTF8 = "Save the file as CSV in UTF-8"


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read_delimited(path: Path, file: IO[bytes], wanted: Sequence[Wanted]) -> Iterator[Cells]:
    # Bytes that are not UTF-8 are kept, so that they matter only in a column that is used.
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="") as text:
        top = list(islice(text, MOST_LINES_ABOVE_HEADER))
        header = _find_header(path, top, wanted)
        positions = find_columns(path, header.names, wanted)
        # Being strict stops an unclosed quote from swallowing the rest of the file.
        reader = csv.reader(
            chain(top[header.line :], text), delimiter=header.delimiter, skipinitialspace=True, strict=True
        )
        chunk_size = min(ROWS_PER_CHUNK, 1 + CELLS_PER_CHUNK // len(header.names))
        while True:
            lines_read = reader.line_num
            first_line = header.line + lines_read + 1
            rows: list[list[str]] = []
            try:
                rows.extend(islice(reader, chunk_size))
            except csv.Error as error:
                line = first_line + sum(map(_height, rows))
                raise DataError(
                    f"{path}: line {line}: a quoted cell does not end properly ({error}). "
                    "Close the quote, and write a quote inside a cell twice."
                ) from None
            if not rows:
                return
            lines = first_line + np.arange(len(rows))
            if reader.line_num - lines_read > len(rows):
                lines = first_line + np.cumsum([0, *map(_height, rows[:-1])])
            if cells := _as_cells(path, header, positions, rows, lines):
                yield cells


def _find_header(path: Path, top: list[str], wanted: Sequence[Wanted]) -> Header:
    """The first line that holds most of the names. Failing any, the first that has most cells."""
    if "\0" in "".join(top[:2]):
        raise DataError(
            f"{path}: is not text in UTF-8. {_SAVE_AS_UTF8}, or name it *.gz or *.parquet if it is."
        )
    names = {loosely(column.name) for column in wanted}
    best, best_score = None, (0, 0)
    for line, text in enumerate(top, 1):
        for delimiter in DELIMITERS if text.strip() else "":
            try:
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            matches = len(names.intersection(map(loosely, cells)))
            if matches == len(names):
                return Header(line, delimiter, cells)
            if (score := (matches, 0 if matches else len(cells))) > best_score:
                best, best_score = Header(line, delimiter, cells), score
    if best is None:
        raise DataError(f"{path}: is empty. It needs a header and at least one row.")
    return best


def _height(row: list[str]) -> int:
    text = " ".join(row)
    return 1 + text.count("\n") + text.count("\r") - text.count("\r\n")


def _as_cells(
    path: Path, header: Header, positions: dict[str, int], rows: list[list[str]], lines: Ints
) -> Cells | None:
    filled = list(map(bool, map(str.strip, map("".join, rows))))
    if not all(filled):
        rows, lines = [row for row, kept in zip(rows, filled, strict=True) if kept], lines[filled]
    if not rows:
        return None
    unread = {} if set(map(len, rows)) == {len(header.names)} else _square_up(rows, header)
    by_position = list(zip(*rows, strict=True))
    columns = {name: _as_column(path, name, by_position[n], lines) for name, n in positions.items()}
    return Cells(lines, columns, unread, header.delimiter)


def _square_up(rows: list[list[str]], header: Header) -> dict[int, Unread]:
    """Empty cells at a row's end may be left out or added. Any other row of the wrong width is refused."""
    width, unread = len(header.names), {}
    for i, row in enumerate(rows):
        if len(row) == width:
            continue
        if "".join(row[width:]).strip() or (len(row) == 1 and width > 2):
            reason = f"the header has {width} cells and this row has {len(row)}"
            text = header.delimiter.join(row).encode(errors="surrogateescape")
            # On Kafka, a bare null would be a tombstone.
            unread[i], row = Unread(reason, b'"null"' if text.strip() == b"null" else text), []
        rows[i] = (row + [""] * width)[:width]
    return unread


def _as_column(path: Path, name: str, cells: Sequence[str], lines: Ints) -> Column:
    try:
        column = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    except UnicodeEncodeError as error:
        written = error.object.encode(errors="surrogateescape")
        raise DataError(
            f"{path}: line {lines[cells.index(error.object)]}: {written[:80]!r} in column {name!r} "
            f"is not UTF-8 text. {_SAVE_AS_UTF8}."
        ) from None
    return pc.if_else(pc.equal(column, ""), None, column)
