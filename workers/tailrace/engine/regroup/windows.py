"""Unites the histories behind entity windows.

The shares of an earlier split all hold the rows from before it. A row has no id here, and two partitions may
each have had a row of the same entity, time and amount. So a row is taken for a copy only if it lies in an
oldest stretch of time over which two histories agree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.engine.partition import Partition
from tailrace.engine.pending.window_history import WindowHistory
from tailrace.parts import State
from tailrace.records.blocks import NO_TIME

ROWS_TO_TELL = 4_096
"""Whether two histories have a common past is judged by so many of their oldest rows."""
ROWS_AT_ONCE = 65_536
_FORGET_NOTHING_MS = 2**59


class WindowRows(NamedTuple):
    rows: NDArray[Any]
    """In order of time."""
    times_ms: Ints
    prints: NDArray[np.uint64]
    """A hash of each row's entity, time and amount, and of how many equal rows precede it."""


def unite_windows(result: Partition, partitions: Sequence[Partition]) -> None:
    pending = result.pending
    if not pending.windows:
        return
    stored = [partition.pending.windows.histories for partition in partitions if partition.pending.windows]
    most_rows = result.topology.features.max_window_rows
    pending.windows.histories = {
        name: _united([own[name] for own in stored], most_rows) for name in stored[0]
    }
    pending.windows_were_short = any(partition.pending.windows_were_short for partition in partitions)


def _united(states: Sequence[State], most_rows: int) -> State:
    stored = [WindowHistory.data_of(state) for state in states]
    histories = [_history(data["kept"]) for data in stored]
    parts = []
    for number, history in enumerate(histories):
        is_copy = np.zeros(len(history.rows), np.bool_)
        for earlier in histories[:number]:
            is_copy |= _copies(history, earlier)
        parts.append(history.rows[~is_copy])
    rows = np.concatenate(parts)
    rows = rows[np.argsort(rows["time_ms"], kind="stable")]

    # In order of time, rows from a fast clock lie together, and would make all the others seem old.
    united = WindowHistory([_FORGET_NOTHING_MS], most_rows)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = rows[start : start + ROWS_AT_ONCE]
        united.play(part["entity"].astype(np.float64), part["amount"].copy(), part["time_ms"].copy())
    clocks_ms, lost_ms = np.array([data["clocks_ms"] for data in stored]).T
    united.clocks_ms = np.array([clocks_ms.min(), lost_ms.max(initial=united.clocks_ms[1])])
    return united.state()


def _history(rows: NDArray[Any]) -> WindowRows:
    rows = rows[np.lexsort((rows["amount"], rows["entity"], rows["time_ms"]))]
    prints = np.zeros(len(rows), np.uint64)
    for field in ("entity", "time_ms", "amount"):
        prints = _mixed(prints ^ rows[field].copy().view(np.uint64))
    positions = np.arange(len(rows), dtype=np.uint64)
    is_first = np.append(True, prints[1:] != prints[:-1])[: len(rows)]
    equals_before = positions - np.maximum.accumulate(positions * is_first)
    return WindowRows(rows, rows["time_ms"].copy(), prints + equals_before)


def _mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _copies(own: WindowRows, other: WindowRows) -> NDArray[np.bool_]:
    """Which of our rows the other has too, from before a split."""
    is_copy = np.zeros(len(own.rows), np.bool_)
    if not len(own.rows) or not len(other.rows):
        return is_copy
    # Each has forgotten its own oldest rows, and may hold only some of those of its first time.
    from_ms = max(own.times_ms[0], other.times_ms[0])
    if _agree_until_ms(own, other, from_ms, ROWS_TO_TELL) == NO_TIME:
        return is_copy
    until_ms = _agree_until_ms(own, other, from_ms, len(own.rows) + len(other.rows))
    return np.isin(own.prints, other.prints) & (own.times_ms <= until_ms)


def _agree_until_ms(own: WindowRows, other: WindowRows, from_ms: int, most_rows: int) -> int:
    """Where the times at which both have just the same rows lead the other times by most, or `NO_TIME`.

    A common past may have some other times, from rows that came late.
    """
    spans = []
    for history in (own, other):
        start = int(np.searchsorted(history.times_ms, from_ms))
        spans.append(slice(start, start + most_rows))
    ours, theirs = own.prints[spans[0]], other.prints[spans[1]]
    is_shared = np.append(np.isin(ours, theirs), np.isin(theirs, ours))
    times_ms, at = np.unique(np.append(own.times_ms[spans[0]], other.times_ms[spans[1]]), return_inverse=True)
    agreement = np.where(np.bincount(at, ~is_shared), -1, 1).cumsum()
    return int(times_ms[agreement.argmax()]) if agreement.max() > 0 else NO_TIME
