"""Guesses which columns say when a row and its label became known, and how long to wait."""

import math
import time
from collections.abc import Sequence

import numpy as np

from tailrace.compiled import Floats
from tailrace.drafting.columns import NEARLY_ALL, Column
from tailrace.drafting.draft import DraftKey
from tailrace.records.times import FURTHEST_AHEAD_MS
from tailrace.topology.durations import LONGEST_MS, UNIT_MS, parse_duration_ms, spelled

MARGIN = 2
"""A sample lacks the labels that are still on their way, and those are the slowest."""
_WAITS = "1s 10s 30s 1m 2m 5m 10m 30m 1h 2h 3h 6h 12h 24h 36h 2d 3d 7d 14d 30d 60d 90d"
_EVENT_WORDS = {"time", "timestamp", "datetime", "date", "ts", "at", "event", "created"}
_LABEL_WORDS = {"label", "labeled", "labelled", "target", "outcome", "known", "resolved"}


def event_time(columns: Sequence[Column]) -> Column | None:
    """The column that the rows are in order of, or failing that one that is plainly named as their time."""

    def merit(column: Column) -> tuple[bool, bool, bool, float]:
        times_ms = _times_of(column)
        named = set(column.words) <= _EVENT_WORDS
        return not _is_of_label(column), _in_order(times_ms), named, -float(np.nanmedian(times_ms))

    fitting = [column for column in _past_times(columns) if any(merit(column)[1:3])]
    return max((c for c in fitting if _share_known(c) >= NEARLY_ALL), key=merit, default=None)


def label_time(columns: Sequence[Column], row_times_ms: Floats, labelled: Floats) -> Column | None:
    """A column that nearly every label has, and that is later than the row. The latest is the safest."""
    fitting = []
    for column in _past_times(columns):
        delays_ms = (_times_of(column) - row_times_ms)[~np.isnan(labelled)]
        if len(delays_ms) and np.mean(delays_ms >= 0) >= NEARLY_ALL and np.nanmedian(delays_ms) > 0:
            fitting.append((_is_of_label(column), float(np.nanmedian(delays_ms)), column))
    return max(fitting, key=lambda found: found[:2])[2] if fitting else None


def latest_time(columns: Sequence[Column]) -> Column | None:
    """Of a label's own record, which may also hold the time of its row."""
    full = [column for column in _past_times(columns) if _share_known(column) >= NEARLY_ALL]
    return max(full, key=lambda column: float(np.nanmean(_times_of(column))), default=None)


def guess_wait(delays_ms: Floats) -> tuple[DraftKey, list[str]]:
    """Return the key, and the doubts."""
    delays_ms = delays_ms[delays_ms >= 0]
    if not len(delays_ms) or not np.median(delays_ms):
        doubt = "The sample does not show how late labels come. Set labels.wait to cover the slowest."
        return DraftKey("wait", "24h", "a stand-in: set it to cover your slowest labels"), [doubt]
    median_ms, slow_ms = np.quantile(delays_ms, [0.5, 0.999], method="higher")
    needed_ms = min(MARGIN * slow_ms, LONGEST_MS)
    in_days = f"{math.ceil(needed_ms / UNIT_MS['d'])}d"
    wait = next((wait for wait in _WAITS.split() if parse_duration_ms(wait) >= needed_ms), in_days)
    note = f"half the labels took {spelled(median_ms)}, and 99.9% {spelled(slow_ms)}"
    return DraftKey("wait", wait, note), []


def _times_of(column: Column) -> Floats:
    assert column.times_ms is not None
    return column.times_ms


def _past_times(columns: Sequence[Column]) -> list[Column]:
    latest_ms = time.time() * 1000 + FURTHEST_AHEAD_MS
    timed = [column for column in columns if column.times_ms is not None and _share_known(column)]
    return [column for column in timed if np.mean(_times_of(column) > latest_ms) <= 1 - NEARLY_ALL]


def _share_known(column: Column) -> float:
    return float(np.mean(~np.isnan(_times_of(column))))


def _is_of_label(column: Column) -> bool:
    return bool(_LABEL_WORDS.intersection(column.words))


def _in_order(times_ms: Floats) -> bool:
    steps = np.diff(times_ms[~np.isnan(times_ms)])
    return bool(steps.any() and max(np.mean(steps >= 0), np.mean(steps <= 0)) >= 0.9)
