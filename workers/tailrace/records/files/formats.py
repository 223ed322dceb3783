"""Chooses a reader by the file's name."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

from tailrace.errors import DataError
from tailrace.records.files.cells import Cells, Wanted
from tailrace.records.files.delimited import read_delimited
from tailrace.records.files.json_lines import read_json_lines
from tailrace.records.files.parquet import read_parquet

READERS = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_lines,
    ".parquet": read_parquet,
    ".pq": read_parquet,
}


def read_cells(path: Path, wanted: Sequence[Wanted]) -> Iterator[Cells]:
    """Yield runs of rows, none of them empty. A name that is not known means CSV or TSV."""
    zipped = path.suffix.lower() == ".gz"
    read = READERS.get(_format_suffix(path), read_delimited)
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            yield from read(path, cast(IO[bytes], file), wanted)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def place_word(path: Path) -> str:
    """What a message calls a place in this file."""
    return "row" if READERS.get(_format_suffix(path)) is read_parquet else "line"


def _format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
