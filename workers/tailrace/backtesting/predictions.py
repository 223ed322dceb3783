"""Writes a backtest's predictions in the order of the file's rows, whatever order they were made in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from tailrace.backtesting.replay import OnPredictions
from tailrace.compiled import Ints
from tailrace.errors import ConfigError
from tailrace.records.files.spool import SortedTables


@contextmanager
def predictions_file(path: Path, inputs: Iterable[Path]) -> Iterator[OnPredictions]:
    """The file is written only once the backtest has ended well, so a failure leaves an older one whole."""
    _check_target(path, inputs)
    with closing(SortedTables()) as ordered:

        def add(offsets: Ints, records: list[bytes]) -> None:
            ordered.add(
                pa.table({"rank": offsets, "line": offsets, "record": pa.array(records, pa.binary())})
            )

        yield add
        try:
            with path.open("wb") as file:
                for table in ordered:
                    file.write(b"\n".join(table["record"].to_pylist()) + b"\n")
        except OSError as error:
            raise ConfigError(f"--predictions: cannot write {path}: {error.strerror}.") from None


def _check_target(path: Path, inputs: Iterable[Path]) -> None:
    if os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name that is too long)
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise ConfigError(f"--predictions: {path} is an input of this backtest. Name another file.")
        if path.is_dir() or not os.access(path, os.W_OK):
            raise ConfigError(f"--predictions: {path} is not a file that can be written.")
    elif not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ConfigError(f"--predictions: {path.parent} is not a folder that can be written to.")
