"""Keeps what is too large for memory in a temporary file, and gives tables back in order."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.errors import DataError

ROWS_PER_PIECE = 1_024
FEWEST_ROWS_OUT = 8_192

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """The file has no name, so nothing else can write to it, and it goes when the process does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `close`)
        self._starts: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, item: Item) -> None:
        self._starts.append(self._file.seek(0, 2))
        unwritten = memoryview(pickle.dumps(item, protocol=5))
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise DataError(
                f"Cannot write a working copy in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder that has room."
            ) from None

    def __getitem__(self, n: int) -> Item:
        self._file.seek(self._starts[n])
        item: Item = pickle.load(self._file)
        return item

    def close(self) -> None:
        self._file.close()


class SortedTables:
    """An external merge sort, by the columns `rank` and then `line`."""

    def __init__(self) -> None:
        self._pieces: Spool[pa.Table] = Spool()
        self._firsts: list[tuple[int, int, int]] = []

    def add(self, table: pa.Table) -> None:
        order = _order(table)
        for start in range(0, len(table), ROWS_PER_PIECE):
            # A slice would be pickled with the whole of its table.
            piece = table.take(order[start : start + ROWS_PER_PIECE])
            self._firsts.append((piece["rank"][0].as_py(), piece["line"][0].as_py(), len(self._pieces)))
            self._pieces.append(piece)

    def __iter__(self) -> Iterator[pa.Table]:
        """Pieces are read in the order of their first rows. Whatever precedes the next piece is final."""
        held: list[pa.Table] = []
        rows_held, sort_at = 0, FEWEST_ROWS_OUT
        for rank, line, n in sorted(self._firsts):
            if rows_held >= sort_at:
                table = _sorted(held)
                ranks, lines = table["rank"].to_numpy(), table["line"].to_numpy()
                final = int(np.count_nonzero((ranks < rank) | ((ranks == rank) & (lines < line))))
                yield from _in_runs(table[:final])
                held, rows_held = [table[final:]], len(table) - final
                sort_at = max(FEWEST_ROWS_OUT, 2 * rows_held)
            held.append(self._pieces[n])
            rows_held += len(held[-1])
        if rows_held:
            yield from _in_runs(_sorted(held))

    def close(self) -> None:
        self._pieces.close()


def _order(table: pa.Table) -> pa.Array:
    return pa.array(np.lexsort((table["line"].to_numpy(), table["rank"].to_numpy())))


def _sorted(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    return table.take(_order(table))


def _in_runs(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, len(table), 2 * FEWEST_ROWS_OUT):
        yield table[start : start + 2 * FEWEST_ROWS_OUT]
