"""Passes a partition from the join of format 3 to the current one.

The current join holds or settles a row by what it knows of the label stream. That is rebuilt from the waiting
rows and their labels, as though the job had started at the oldest of them. So the old join's verdicts on
silences are forgotten: a pause no longer costs any row, and a real loss is found again.

Until a new snapshot is whole, every restore hands over again and replays the newer segments on the result.
The result must therefore depend on nothing but the journal, and above all not on which rows are in pages.
"""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints, lean_kernel, subroutine
from tailrace.engine.join import Join
from tailrace.engine.join.flow import labels_owed
from tailrace.engine.join.hold import end_before_ms, note_join, note_life, watch_stream
from tailrace.engine.join.outcomes import REPEATED
from tailrace.engine.join.repeats import note_row_time
from tailrace.engine.join.stream import Stream
from tailrace.engine.join.timeline import add_row
from tailrace.engine.partition import Partition
from tailrace.engine.pending.spill_index import Flags
from tailrace.records.blocks import FOREVER, NO_TIME

HELD = np.dtype([(name, "<i8") for name in ("came_ms", "time_ms", "start_ms", "id_bits")])
"""A waiting row's label. It came at its own time, or with its row if it had been parked."""


def hand_over(partition: Partition, silence: Any) -> Iterator[None]:
    """`silence` is the old rules' record."""
    join, table, spilled = partition.join, partition.table, partition.spilled
    stored, slots = join.state(), join.waiting_slots()
    state = stored["data"]
    in_memory = state["waiting"]
    in_memory["tag"] = slots
    _fill_in(state, partition, silence)
    join.load(stored)

    def waiting_rows() -> Iterator[NDArray[Any]]:
        yield from spilled.by_page() if spilled else ()
        yield in_memory

    wait_ms = partition.topology.labels.wait_ms
    labels = yield from _held_labels(waiting_rows(), wait_ms)
    rehearsal = Rehearsal(join, labels)
    for number, rows in enumerate(waiting_rows()):
        deferred = rehearsal.add(rows["deadline_ms"] - wait_ms, table["times_ms"][rows["tag"]])
        # The old rules, too, kept rows from the members while no labels flowed.
        if partition.topology.labels.early and deferred.any():
            if rows is in_memory:
                table["deferred"][slots] = deferred
            elif spilled:
                spilled.rewrite(number, "deferred", deferred)
        yield
    rehearsal.finish()

    # The rehearsal's alerts are not published, so a silence that goes on must be announced again.
    state["hold"]["is_announced"] &= state["hold"]["has_resumed"]
    state["hold"]["check_from_row"] = 0
    join.load(stored)


def _fill_in(state: dict[str, Any], partition: Partition, silence: Any) -> None:
    """Set what the old rules kept elsewhere, or left as they found it in a reused entry."""
    waiting = state["waiting"]
    unlabelled = np.isnan(waiting["label"])
    waiting["time_ms"][unlabelled] = partition.table["times_ms"][waiting["tag"][unlabelled]]
    for name in ("settled", "doubted"):
        state[name]["label"] = np.nan
        state[name]["time_ms"] = NO_TIME

    # The old rules counted every second label here, and the current ones only those that differ.
    state["tally"]["span_count"][REPEATED] = 0
    state["tally"]["alerted"][REPEATED] = 0

    state["progress"]["latest_label_ms"] = silence["last_label_ms"]
    state["pacing"]["resumed_ms"] = silence["resumed_ms"]
    state["pacing"]["credit"] = silence["credit"]
    if partition.topology.rekey and silence["censor_before_ms"] != FOREVER:
        state["losses"]["apart_before_ms"] = silence["censor_before_ms"]


def _held_labels(waiting_rows: Iterator[NDArray[Any]], wait_ms: int) -> Generator[None, None, NDArray[Any]]:
    """In the order that they came."""
    parts = []
    for rows in waiting_rows:
        labelled = rows[~np.isnan(rows["label"])]
        part = np.empty(len(labelled), HELD)
        part["time_ms"] = labelled["time_ms"]
        part["start_ms"] = labelled["deadline_ms"] - wait_ms
        part["came_ms"] = np.maximum(part["time_ms"], part["start_ms"])
        part["id_bits"] = labelled["low"]
        parts.append(part)
        yield
    labels = np.concatenate(parts)
    parts.clear()

    # Under `match: all`, several rows hold one label. It counts once, for the oldest.
    firsts = np.unique(labels["id_bits"] ^ labels["time_ms"], return_index=True)[1]
    firsts.sort()
    yield
    in_order: NDArray[Any] = labels[firsts[np.argsort(labels["came_ms"][firsts], kind="stable")]]
    return in_order


class Rehearsal:
    """Shows a join's waiting rows and their labels to its records of the label stream, in order of time."""

    def __init__(self, join: Join, labels: NDArray[Any]) -> None:
        work = join.idle_work()
        self._repeats, self._stream, self._labels = work.repeats, work.stream, labels
        self._shown = 0
        # Time starts again for the rehearsal, and catches up at its end.
        self._clock_ms, self._read_ms = join.clock_ms, join.labels_read_ms
        work.progress["clock_ms"] = work.progress["labels_read_ms"] = NO_TIME

    def add(self, starts_ms: Ints, own_ms: Ints) -> Flags:
        """Show the next rows, and the labels before them. Return which rows came while no labels flowed."""
        deferred = np.zeros(len(starts_ms), np.bool_)
        self._shown = _show_rows(
            self._stream, self._repeats, starts_ms, own_ms, self._labels, self._shown, self._read_ms, deferred
        )
        return deferred

    def finish(self) -> None:
        _catch_up(self._stream, self._labels, self._shown, self._clock_ms, self._read_ms)


@lean_kernel
def _show_rows(
    stream: Stream,
    repeats: Any,
    starts_ms: Ints,
    own_ms: Ints,
    labels: NDArray[Any],
    shown: int,
    read_ms: int,
    deferred: Flags,
) -> int:
    """Return how many of the labels have now been shown."""
    for n in range(len(starts_ms)):
        while shown < len(labels) and labels[shown].came_ms < starts_ms[n]:
            _show_label(stream, labels[shown], read_ms)
            shown += 1
        _advance(stream, starts_ms[n], read_ms)
        # The next row's wait starts no earlier, which keeps the deadlines in order.
        stream.progress.latest_row_ms = starts_ms[n]
        note_row_time(repeats, own_ms[n])
        add_row(stream.timeline, starts_ms[n], stream.settings.wait_ms)
        deferred[n] = labels_owed(stream) >= stream.settings.labels_due
    return shown


@lean_kernel
def _catch_up(stream: Stream, labels: NDArray[Any], shown: int, clock_ms: int, read_ms: int) -> None:
    for n in range(shown, len(labels)):
        _show_label(stream, labels[n], read_ms)
    _advance(stream, clock_ms, read_ms)
    stream.progress.end_before_ms = end_before_ms(stream)


@subroutine
def _show_label(stream: Stream, label: Any, read_ms: int) -> None:
    _advance(stream, label.came_ms, read_ms)
    note_life(stream, label.time_ms)
    note_join(stream, label.start_ms, label.time_ms)
    _advance(stream, label.came_ms, read_ms)


@subroutine
def _advance(stream: Stream, time_ms: int, read_ms: int) -> None:
    stream.progress.clock_ms = time_ms
    stream.progress.labels_read_ms = min(time_ms, read_ms)
    stream.written.notices = 0  # Nobody reads them, and their room is small.
    watch_stream(stream)
