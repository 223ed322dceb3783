"""Finds a CSV file's header, and with it what separates the cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from tailrace.errors import DataError
from tailrace.records.files.cells import Wanted, loosely

DELIMITERS = ",;\t|"
SAVE_AS_UTF8 = "Save the file as CSV in UTF-8"

_NAME = re.compile(r"[\W_]*[^\W\d_][^;\t|]*")


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(path: Path, top: list[str], wanted: Sequence[Wanted]) -> Header:
    """The first line that holds most of the topology's names. Failing any, the first that has most cells."""
    names = {loosely(column.name) for column in wanted}
    scores = []
    for split in _splits(top):
        matches = len(names.intersection(map(loosely, split.names)))
        if matches == len(names):
            return split
        scores.append(((matches, 0 if matches else len(split.names)), split))
    _require_text(path, top)
    return max(scores, key=lambda scored: scored[0])[1]


def guess_header(path: Path, top: list[str]) -> Header:
    """With no topology to go by: the line with most words as cells, or a full one above it."""
    _require_text(path, top[:1] if top and top[0].strip() else top)  # A NUL further down is in a cell.
    splits = list(_splits(top))
    wordiest = max(splits, key=_words)
    rows = [split for split in splits if split.delimiter == wordiest.delimiter and _filled(split)]
    width = mode(len(row.names) for row in reversed(rows)) if rows else 0
    fullest = max((_filled(row) for row in rows if len(row.names) == width), default=0)
    header = next((row for row in rows if row is wordiest or _filled(row) >= fullest), wordiest)
    if not _words(header) or any(re.fullmatch(r"-?\d+[.,]\d+|\d{4}-\d\d-\d\d.+", n) for n in header.names):
        raise DataError(f"{path}: seems to have no header. Add a first line with the columns' names.")
    return header


def _splits(top: list[str]) -> Iterator[Header]:
    for line, text in enumerate(top, 1):
        for delimiter in DELIMITERS if text.strip() else "":
            with suppress(csv.Error):
                yield Header(
                    line, delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                )


def _words(split: Header) -> int:
    return sum(bool(_NAME.fullmatch(name.strip())) for name in split.names)


def _filled(split: Header) -> int:
    """pandas gives its index, the first column, no name."""
    others = sum(bool(name.strip()) for name in split.names[1:])
    return others + bool(others or split.names[0].strip())


def _require_text(path: Path, top: list[str]) -> None:
    if "\0" in "".join(top):
        raise DataError(
            f"{path}: is not text in UTF-8. {SAVE_AS_UTF8}, or name it *.gz or *.parquet if it is."
        )
    if not any(_splits(top)):
        raise DataError(f"{path}: is empty. It needs a header and at least one row.")
