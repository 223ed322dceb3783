"""Writes a backtest's predictions in the order of the rows' offsets, whatever order they were made in."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from tailrace.backtesting.replay import OnPredictions
from tailrace.backtesting.targets import writing
from tailrace.compiled import Ints
from tailrace.records.files.spool import SortedTables


@contextmanager
def predictions_file(path: Path) -> Iterator[OnPredictions]:
    """The file is written only once the backtest has ended well, so a failure leaves an older one whole."""
    with closing(SortedTables()) as ordered:

        def add(offsets: Ints, records: list[bytes]) -> None:
            ordered.add(
                pa.table({"rank": offsets, "line": offsets, "record": pa.array(records, pa.binary())})
            )

        yield add
        with writing("--predictions", path) as file:
            for table in ordered:
                file.write(b"\n".join(table["record"].to_pylist()) + b"\n")
