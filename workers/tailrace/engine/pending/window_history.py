"""The latest rows of all entities, and what those of one entity add up to within a span of time.

Rows lie in the order that they came. Each points back to its entity's previous row, and also jumps over a
stretch of them whose sum it holds. Stretches double as in a skew binary number (Myers 1983), so a window of
n rows takes O(log n) steps. Nothing is ever subtracted, so a huge amount leaves no trace once it is out.

An entity's rows must be in the order of their times, so a late row trades places with those that it should
have come before. Otherwise one row from a fast clock would hide its entity's next rows until its own time.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Codes, Floats, Ints, helper, lean_kernel
from tailrace.parts import Part, Stored

COUNT, SUM, SINCE_LAST = range(3)

# A link is a distance back, so rows can be moved up together. 0 is no link.
ROW = np.dtype(
    [
        ("entity", "<i8"),
        ("time_ms", "<i8"),
        ("amount", "<f8"),
        ("stretch_ms", "<i8"),  # The time of the stretch's first row.
        ("stretch_sum", "<f8"),
        ("stretch_rows", "<i4"),
        ("stretch_back", "<i4"),  # To the stretch's first row.
        ("previous", "<i4"),
        ("in_bucket", "<i4"),  # To the latest row of the next entity that has the same bucket.
    ]
)
_FIRST, _END, _CLOCK_MS, _LOST_MS = range(4)
_NEVER = -(2**62)
_LEAST_ROOM = 1_024
_LEAST_LATENESS_MS = 3_600_000
MOST_OVERTAKEN = 16
"""How many of its entity's rows a late one is put ahead of. It bounds the work that one row can cause."""


class WindowValues(NamedTuple):
    values: Floats
    """[row, window, COUNT, SUM or SINCE_LAST]"""
    short: NDArray[np.bool_]
    """[row]: whether rows that its windows reach had been given up for want of room."""


class WindowHistory(Part, kind="window_history"):
    """It holds `most_rows` at most, each for its longest window and as long again, for rows that come late.

    That second span is an hour at least, since all the rows of a fast clock may be so far ahead.
    """

    def __init__(self, spans_ms: list[int], most_rows: int) -> None:
        self._spans_ms, self._most_rows = np.array(spans_ms, np.int64), most_rows
        self._progress = np.array([0, 0, _NEVER, _NEVER])
        self._rows, self._buckets = np.zeros(0, ROW), np.zeros(1, np.int32)
        self._moved = np.zeros(MOST_OVERTAKEN + 1, np.int64)
        """Room for `_insert` to work in, since the kernel cannot allocate."""

    def __len__(self) -> int:
        return int(self._progress[_END] - self._progress[_FIRST])

    def play(
        self, entities: Floats, amounts: Floats, times_ms: Ints, most_overtaken: int = MOST_OVERTAKEN
    ) -> WindowValues:
        """Answer for each row from those before it. One with NaN for its amount is then not kept."""
        if self._progress[_END] + len(times_ms) >= len(self._rows):
            self._lay_out(self.kept, len(times_ms))
        values = np.full((len(times_ms), len(self._spans_ms), 3), np.nan)
        answers = WindowValues(values, np.zeros(len(times_ms), np.bool_))
        settings = self._spans_ms, self._most_rows
        memory = self._rows, self._buckets, self._progress, self._moved[: most_overtaken + 1]
        _play(entities, amounts, times_ms, *memory, *settings, *answers)
        return answers

    def _lay_out(self, kept: NDArray[Any], room: int) -> None:
        self._rows = np.zeros(max(len(kept) * 5 // 4 + room + 1, _LEAST_ROOM), ROW)
        self._rows[: len(kept)] = kept
        self._buckets = np.full(len(self._rows), -1, np.int32)
        self._progress[:2] = 0, len(kept)
        _index(self._rows, self._buckets, len(kept))

    @property
    def kept(self) -> Stored[Annotated[NDArray[Any], ROW]]:
        return self._rows[self._progress[_FIRST] : self._progress[_END]]

    @kept.setter
    def kept(self, rows: NDArray[Any]) -> None:
        self._lay_out(rows, 0)

    @property
    def clocks_ms(self) -> Stored[Ints]:
        return self._progress[_CLOCK_MS:]

    @clocks_ms.setter
    def clocks_ms(self, clocks_ms: Ints) -> None:
        self._progress[_CLOCK_MS:] = clocks_ms


@helper
def _back(position: int, distance: int) -> int:
    return position - distance if distance else -1


@helper
def _latest(rows: Any, buckets: Codes, first: int, entity: int) -> tuple[int, int]:
    """The entity's latest row or -1, and the row that points to it in its bucket or -1."""
    position, before = int(buckets[entity % len(buckets)]), -1
    while position >= first and rows[position].entity != entity:
        position, before = _back(position, rows[position].in_bucket), position
    return (position if position >= first else -1), before


@helper
def _put_first(rows: Any, buckets: Codes, new: int, latest: int, before: int) -> None:
    """Put a row at the head of its bucket, in place of its entity's last. So a bucket's rows grow older."""
    bucket = rows[new].entity % len(buckets)
    head = int(buckets[bucket])
    if latest >= 0:
        after = _back(latest, rows[latest].in_bucket)
        if before < 0:
            head = after
        else:
            rows[before].in_bucket = before - after if after >= 0 else 0
    rows[new].in_bucket = new - head if head >= 0 else 0
    buckets[bucket] = new


@lean_kernel
def _index(rows: Any, buckets: Codes, count: int) -> None:
    for position in range(count):
        latest, before = _latest(rows, buckets, 0, rows[position].entity)
        _put_first(rows, buckets, position, latest, before)


@helper
def _before_stretch(rows: Any, first: int, position: int) -> int:
    start = position - rows[position].stretch_back
    return _back(start, rows[start].previous) if start >= first else -1


@helper
def _add_up(rows: Any, first: int, position: int, time_ms: int, span_ms: int, answer: Floats) -> None:
    count, total, last_ms = 0, 0.0, _NEVER
    while position >= first and rows[position].time_ms > time_ms - span_ms:
        row = rows[position]
        if row.stretch_ms > time_ms:
            position = _before_stretch(rows, first, position)
        elif row.time_ms > time_ms:
            position = _back(position, row.previous)
        elif row.stretch_ms > time_ms - span_ms and position - row.stretch_back >= first:
            count, total, last_ms = (
                count + row.stretch_rows,
                total + row.stretch_sum,
                max(last_ms, row.time_ms),
            )
            position = _before_stretch(rows, first, position)
        else:
            count, total, last_ms = count + 1, total + row.amount, max(last_ms, row.time_ms)
            position = _back(position, row.previous)
    answer[COUNT], answer[SUM] = count, total
    answer[SINCE_LAST] = (time_ms - last_ms) / 1000 if count else math.nan


@helper
def _link(rows: Any, first: int, new: int, latest: int) -> None:
    row = rows[new]
    row.previous = new - latest if latest >= 0 else 0
    row.stretch_ms, row.stretch_sum, row.stretch_rows, row.stretch_back = row.time_ms, row.amount, 1, 0
    earlier = _before_stretch(rows, first, latest) if latest >= 0 else -1
    if earlier >= first and rows[earlier].stretch_rows == rows[latest].stretch_rows:
        start = earlier - rows[earlier].stretch_back
        if start >= first:
            row.stretch_ms, row.stretch_back = rows[earlier].stretch_ms, new - start
            row.stretch_sum += rows[latest].stretch_sum + rows[earlier].stretch_sum
            row.stretch_rows += 2 * rows[latest].stretch_rows


@helper
def _insert(rows: Any, first: int, new: int, latest: int, time_ms: int, amount: float, moved: Ints) -> None:
    """Add a row to its entity's, in order of time. Those with later times each move up one place."""
    count, earlier = 0, latest
    moved[0] = new
    while earlier >= 0 and rows[earlier].time_ms > time_ms and count < len(moved) - 1:
        rows[moved[count]].time_ms = rows[earlier].time_ms
        rows[moved[count]].amount = rows[earlier].amount
        count += 1
        moved[count] = earlier
        earlier = _back(earlier, rows[earlier].previous)
        if earlier < first:
            earlier = -1

    # A row that is later still is kept as of the row that it could not pass.
    rows[moved[count]].time_ms = max(time_ms, rows[earlier].time_ms) if earlier >= 0 else time_ms
    rows[moved[count]].amount = amount
    for n in range(count, -1, -1):
        _link(rows, first, moved[n], earlier)
        earlier = moved[n]


@lean_kernel
def _play(
    entities: Floats,
    amounts: Floats,
    times_ms: Ints,
    rows: Any,
    buckets: Codes,
    progress: Ints,
    moved: Ints,
    spans_ms: Ints,
    most_rows: int,
    values: Floats,
    short: NDArray[np.bool_],
) -> None:
    longest_ms = 0
    for span_ms in spans_ms:
        longest_ms = max(longest_ms, span_ms)
    kept_ms = longest_ms + max(longest_ms, _LEAST_LATENESS_MS)
    first, end = progress[_FIRST], progress[_END]
    for i in range(len(times_ms)):
        if math.isnan(entities[i]):
            continue
        entity, time_ms = int(entities[i]), times_ms[i]
        if first < end:
            # It takes two rows to move the clock, so that one from the future makes nothing be forgotten.
            progress[_CLOCK_MS] = max(progress[_CLOCK_MS], min(time_ms, rows[end - 1].time_ms))
        while first < end and rows[first].time_ms <= progress[_CLOCK_MS] - kept_ms:
            first += 1
        while end - first > most_rows:
            progress[_LOST_MS] = max(progress[_LOST_MS], rows[first].time_ms)
            first += 1
        short[i] = progress[_LOST_MS] > time_ms - longest_ms

        latest, before = _latest(rows, buckets, first, entity)
        for window in range(len(spans_ms)):
            _add_up(rows, first, latest, time_ms, spans_ms[window], values[i, window])
        if not math.isnan(amounts[i]):
            rows[end].entity = entity
            _insert(rows, first, end, latest, time_ms, amounts[i], moved)
            _put_first(rows, buckets, end, latest, before)
            end += 1
    progress[_FIRST], progress[_END] = first, end
