"""Unites the joins of several partitions: their parked labels, remembered ids, counts and read times."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.engine.join.join import RECORDS, new_records
from tailrace.engine.join.losses import add_loss
from tailrace.engine.join.outcomes import CANCELLED, MATCHED, ORPHAN, RECORDS_PER_ALERT
from tailrace.engine.join.stream import Stream
from tailrace.engine.partition import Partition
from tailrace.engine.regroup.adoption import renumbered
from tailrace.engine.regroup.label_streams import losses_of, unite_streams
from tailrace.engine.regroup.local_losses import LocalLosses
from tailrace.parts import Data
from tailrace.records.blocks import NO_TIME

_TAG_BITS = 2**31 - 1


class UnitedJoins:
    """The waiting rows pass through `give_parked_labels` and `losses`. Then `finish` loads the result."""

    def __init__(self, result: Partition, partitions: Sequence[Partition]) -> None:
        self._result = result
        self._settings = result.topology.labels
        self._waiting = [partition.counts["waiting"] for partition in partitions]
        self._states: list[Data] = []
        for partition in partitions:
            state = partition.join.state()["data"]
            del state["waiting"]
            for name in ("parked", "settled"):
                state[name]["label"] = renumbered(state[name]["label"], partition, result)
            self._states.append(state | {name: state[name].copy() for name in (*RECORDS, "tally")})

        self._timed_labels = int(self._states[partitions.index(result)]["progress"]["timed_labels"][0])
        for state in self._states:
            # A parked label's tag says whether any label with a time has come since.
            is_last = state["parked"]["tag"] == state["progress"]["timed_labels"][0] & _TAG_BITS
            state["parked"]["tag"] = (self._timed_labels - 1 + is_last) & _TAG_BITS
        self._parked = self._united("parked")
        self._by_id = np.argsort(self._parked["low"])
        self._sorted_ids = self._parked["low"][self._by_id]
        self._is_used = np.zeros(len(self._parked), np.bool_)
        self._is_matched = self._is_used.copy()
        self._cancelled = 0

        self._idle = result.join.idle_work().stream
        self._streams = [_stream(state, self._idle) for state in self._states]
        whole = _stream(new_records(), self._idle)
        unite_streams(whole, self._streams, [1.0] * len(partitions))
        self.losses = LocalLosses(self._streams, [losses_of(stream, whole) for stream in self._streams])

    def _united(self, ledger: str, *more: NDArray[Any]) -> NDArray[Any]:
        """One entry for each id, in order of deadline. The shares of an earlier split hold copies."""
        entries = np.concatenate([*(state[ledger] for state in self._states), *more])
        # What is known of a row counts for more than a label that found none.
        of_a_row = (entries["tag"] != ORPHAN) | (ledger != "settled")
        order = np.lexsort((entries["deadline_ms"], of_a_row, entries["low"], entries["high"]))
        is_last = np.ones(len(entries), np.bool_)
        is_last[:-1] = (np.diff(entries["low"][order]) != 0) | (np.diff(entries["high"][order]) != 0)
        entries = entries[np.sort(order[is_last])]
        united: NDArray[Any] = entries[np.argsort(entries["deadline_ms"], kind="stable")]
        return united

    def give_parked_labels(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """The rows hold them until their deadlines. Return which rows a tombstone cancels."""
        is_cancelled = np.zeros(len(rows), np.bool_)
        if not len(self._parked):
            return is_cancelled
        found = self._by_id[np.searchsorted(self._sorted_ids, rows["low"]) % len(self._parked)]
        labels = self._parked[found]
        came_ms = np.minimum(labels["time_ms"], labels["deadline_ms"] - self._settings.wait_ms)
        is_for_row = (labels["low"] == rows["low"]) & (labels["high"] == rows["high"])
        for n in np.flatnonzero(is_for_row & (came_ms <= rows["deadline_ms"])).tolist():
            row, label = rows[n], labels[n]
            if not np.isnan(row["label"]):
                # The row took this very label in its own partition, or else has another.
                self._is_used[found[n]] |= (row["label"], row["time_ms"]) == (
                    label["label"],
                    label["time_ms"],
                )
            elif self._settings.match == "all" or not self._is_used[found[n]]:
                self._is_used[found[n]] = self._is_matched[found[n]] = True
                is_cancelled[n] = np.isnan(label["label"])
                row["label"] = label["label"]
                row["time_ms"] = label["time_ms"]
        self._cancelled += int(np.count_nonzero(is_cancelled))
        return is_cancelled

    def finish(self, kept: Sequence[int], keeps_totals: Sequence[bool]) -> None:
        """`kept` is how many waiting rows each partition has given."""
        join = self._result.join
        slots, stored = join.waiting_slots(), join.state()
        united = stored["data"]
        united["waiting"]["tag"] = slots
        united["parked"] = self._parked[~self._is_used]
        counted = [state for state, keeps in zip(self._states, keeps_totals, strict=True) if keeps]
        self._add_counts(united, counted)
        self._unite_progress(_record(united["progress"]))
        self._unite_repeats(_record(united["repeats"]))
        self._unite_remembered(united)

        # The part of each partition's traffic that comes here. With few waiting rows, it is like the others'.
        overall = (sum(kept) + 1) / (sum(self._waiting) + 1)
        parts = [(own + overall) / (waiting + 1) for own, waiting in zip(kept, self._waiting, strict=True)]
        stream = _stream(united, self._idle)
        unite_streams(stream, self._streams, parts)
        stream.losses.count = 0
        for start_ms, end_ms in sorted(self.losses.general):
            add_loss(stream.losses, start_ms, end_ms)
        united["pacing"]["resumed_ms"] = max(self._values("pacing", "resumed_ms"))
        united["pacing"]["credit"] = np.dot(self._values("pacing", "credit"), parts)
        join.load(stored)

    def _values(self, record: str, field: str) -> list[Any]:
        return [state[record][field].item() for state in self._states]

    def _add_counts(self, united: Data, counted: Sequence[Data]) -> None:
        tally = united["tally"] = np.zeros_like(united["tally"])
        tally["count"] = sum(state["tally"]["count"] for state in counted)
        tally["count"][MATCHED] += np.count_nonzero(self._is_matched)
        tally["count"][CANCELLED] += self._cancelled
        tally["span_start"] = -RECORDS_PER_ALERT - 1  # Each concern is judged over a new span.
        for count in ("rows", "labels", "refused", "forgotten"):
            united["progress"][count] = sum(state["progress"][count] for state in counted)

    def _unite_progress(self, progress: Any) -> None:
        for field in ("labels_read_ms", "features_read_ms", "end_before_ms", "parked_in_a_row"):
            progress[field] = min(self._values("progress", field))
        for field in ("clock_ms", "last_parked_ms"):
            progress[field] = max(self._values("progress", field))
        # The next records of the partition that is furthest behind must not seem out of order.
        for field, read_ms in (("latest_row_ms", "features_read_ms"), ("latest_label_ms", "labels_read_ms")):
            latest_ms = self._values("progress", field)
            progress[field] = min(max(latest_ms), max(progress[read_ms], _earliest(latest_ms)))
        progress["said_none_match"] = min(self._values("progress", "said_none_match"))
        # A partition that has taken no step is due for a warm start.
        progress["steps"] = progress["steps"] or max(self._values("progress", "steps"))

    def _unite_repeats(self, repeats: Any) -> None:
        for field in ("rows", "labels", "new_labels"):
            repeats[field] = sum(self._values("repeats", field))
        for field in ("previous_row_ms", "rows_reached_ms"):
            repeats[field] = _earliest(self._values("repeats", field))
        repeats["forgotten_label_ms"] = max(self._values("repeats", "forgotten_label_ms"))
        repeats["old_in_a_row"] = min(self._values("repeats", "old_in_a_row"))

    def _unite_remembered(self, united: Data) -> None:
        """The oldest ids are forgotten as they would be one by one. No doubt is, since its row may wait."""
        united["doubted"] = self._united("doubted", self.losses.doubted)
        settled = self._united("settled")
        excess = max(len(settled) - self._settings.max_remembered, 0)
        forgotten, united["settled"] = settled[:excess], settled[excess:]
        progress, repeats = united["progress"], united["repeats"]
        progress["forgotten"] += np.count_nonzero(forgotten["deadline_ms"] >= progress["labels_read_ms"])
        orphans = forgotten[forgotten["tag"] == ORPHAN]
        times_ms = np.minimum(orphans["time_ms"], orphans["deadline_ms"] - self._settings.wait_ms)
        repeats["forgotten_label_ms"] = times_ms.max(initial=repeats["forgotten_label_ms"].item())


def _earliest(times_ms: Sequence[int]) -> int:
    return min((time_ms for time_ms in times_ms if time_ms != NO_TIME), default=NO_TIME)


def _record(array: NDArray[Any]) -> Any:
    """A view whose fields are attributes, so that the join's helpers can run on it uncompiled."""
    return array.view(np.recarray)[0]


def _stream(state: Data, idle: Stream) -> Stream:
    records = {name: _record(state[name]) for name in Stream._fields if name in RECORDS}
    return idle._replace(settings=_record(np.array([idle.settings])), **records)
