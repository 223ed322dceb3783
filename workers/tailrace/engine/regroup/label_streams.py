"""Unites what several joins know of their label streams, as though one join had seen all the traffic.

Rows and labels add up, so the rate of labels for each row stays as it was. A silence of most of the traffic
goes on as the united stream's. A silence of the lesser part would vanish among the other labels, so it
becomes a loss.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.engine.join.flow import DOUBTED_LABELS, rows_due_between
from tailrace.engine.join.schedule import is_on_schedule
from tailrace.engine.join.silence import shortfall
from tailrace.engine.join.stream import Stream
from tailrace.engine.join.timeline import AGE_PER_SPAN, MARKS_PER_WAIT, MOST_MARKS, rows_by
from tailrace.records.blocks import NO_TIME

Weighted = Sequence[tuple[Stream, float]]
"""Each stream, with the part of its traffic that the united one gets."""
Loss = tuple[int, int]
"""Its start and its end."""


def unite_streams(united: Stream, streams: Sequence[Stream], parts: Sequence[float]) -> None:
    """All but the spans of losses, for which see `losses_of`."""
    everyone = [(stream, part) for stream, part in zip(streams, parts, strict=True) if stream.timeline.rows]
    labelled = [(stream, part) for stream, part in everyone if stream.flow.latest_ms != NO_TIME]
    united.losses.apart_before_ms = max(stream.losses.apart_before_ms for stream in streams)
    if everyone:
        _unite_timelines(united, everyone)
        for field in ("is_announced", "ran_out"):
            united.hold[field] = _is_most([pair for pair in everyone if pair[0].hold[field]], everyone)
        united.hold.check_from_row = 0
    if labelled:
        _unite_habits(united, labelled)
        _unite_flows(united, labelled, everyone)
        _unite_silences(united, labelled)


def losses_of(stream: Stream, united: Stream) -> list[Loss]:
    """Those that it has found, and its silences that the united stream could not judge."""
    found, silence = stream.losses, stream.silence
    losses = list(zip(found.starts_ms.tolist(), found.ends_ms.tolist(), strict=True))[: found.count]
    if silence.in_doubt and not united.silence.in_doubt and _lacks_labels(stream):
        losses.append((int(silence.from_ms), int(silence.to_ms)))
    return losses + _hidden_silence(stream, united)


def recent_rows(stream: Stream) -> float:
    """Those of the last wait, and one more so that it is never 0."""
    earlier = rows_by(stream.timeline, stream.progress.clock_ms - stream.settings.wait_ms)
    return float(stream.timeline.rows - earlier + 1)


def _total(streams: Weighted, value: Callable[[Stream], Any]) -> Any:
    return sum(part * value(stream) for stream, part in streams)


def _is_most(some: Weighted, streams: Weighted) -> bool:
    return bool(2 * _total(some, recent_rows) > _total(streams, recent_rows))


def _copy(source: Any, target: Any) -> None:
    for field in source.dtype.names:
        target[field] = source[field]


def _unite_timelines(united: Stream, streams: Weighted) -> None:
    curves = [(_corners(stream.timeline), part) for stream, part in streams]
    edges_ms = np.unique(np.concatenate([times_ms for (times_ms, _), _ in curves]))
    rows = np.sum([part * np.interp(edges_ms, *corners) for corners, part in curves], axis=0)
    busy = np.flatnonzero(np.diff(rows) > 0)
    last_row_ms = max(stream.timeline.last_row_ms for stream, _ in streams)

    spans = list(
        zip(edges_ms[busy].tolist(), (edges_ms[busy + 1] - 1).tolist(), rows[busy].tolist(), strict=True)
    )
    shortest_ms = united.settings.wait_ms // MARKS_PER_WAIT
    marks = _coalesced(spans, lambda _: shortest_ms)
    if len(marks) > MOST_MARKS:
        marks = _coalesced(marks, lambda end_ms: (last_row_ms - end_ms) // AGE_PER_SPAN)

    timeline = united.timeline
    timeline.marks = len(marks)
    timeline.rows = math.ceil(round(rows[-1], 6))
    timeline.first_row_ms = min(stream.timeline.first_row_ms for stream, _ in streams)
    timeline.last_row_ms = last_row_ms
    for field, values in zip(("starts_ms", "ends_ms", "rows_before"), zip(*marks, strict=True), strict=True):
        timeline[field][: len(marks)] = list(map(round, values))


def _corners(timeline: Any) -> tuple[Any, Any]:
    """Times, and how many rows came before each. The count is linear between them."""
    marks = timeline.marks
    before = timeline.rows_before[:marks]
    times_ms = np.column_stack([timeline.starts_ms[:marks], timeline.ends_ms[:marks] + 1])
    return times_ms.ravel(), np.column_stack([before, np.append(before[1:], timeline.rows)]).ravel()


def _coalesced(
    marks: Sequence[tuple[int, int, float]], longest_ms: Callable[[int], int]
) -> list[tuple[int, int, float]]:
    """A mark is its start, its end and the rows before it. `longest_ms` is given a mark's end."""
    kept = [marks[0]]
    for mark in marks[1:]:
        start_ms, _, rows_before = kept[-1]
        if mark[1] - start_ms > longest_ms(mark[1]):
            kept.append(mark)
        else:
            kept[-1] = (start_ms, mark[1], rows_before)
    return kept


def _unite_habits(united: Stream, streams: Weighted) -> None:
    """The producers' clocks and schedule are those that the stream with the most labels has seen."""
    busiest = max(streams, key=lambda pair: pair[1] * pair[0].flow.joined)[0]
    for name in ("skew", "schedule", "stragglers", "silence"):
        _copy(getattr(busiest, name), getattr(united, name))
    united.skew.next_alert_row = 0
    for field in ("lag_ms", "expires_ms"):
        united.stragglers[field] = max(stream.stragglers[field] for stream, _ in streams)

    for field in ("count", "sum_ms", "counts", "sums_ms"):
        united.delays[field] = sum(part * stream.delays[field] for stream, part in streams)
    united.delays.longest_ms = max(stream.delays.longest_ms for stream, _ in streams)
    unreadable = _total(streams, lambda stream: stream.losses.unreadable_share * stream.flow.joined)
    united.losses.unreadable_share = unreadable / max(_total(streams, lambda stream: stream.flow.joined), 1)

    start = united.start
    _copy(min((stream.start for stream, _ in streams), key=lambda own: own.first_label_ms), start)
    start.labels_in_burst = round(_total(streams, lambda stream: stream.start.labels_in_burst))
    start.is_judged = any(stream.start.is_judged for stream, _ in streams)


def _unite_flows(united: Stream, labelled: Weighted, everyone: Weighted) -> None:
    flow = united.flow
    for field in ("latest_ms", "arrived_ms", "halved_ms", "gaps"):
        flow[field] = max(stream.flow[field] for stream, _ in labelled)
    flow.rows_at_last_label = math.ceil(rows_by(united.timeline, flow.arrived_ms))
    if timed := [(stream, part) for stream, part in labelled if stream.flow.gaps]:
        labels_per_ms = _total(timed, lambda stream: 1 / max(math.expm1(stream.flow.mean_log_gap), 1e-3))
        # Labels that come in clumps, or share a timestamp, make a gap look shorter than it is.
        shortest = min(min(stream.flow.mean_log_gap for stream, _ in timed), math.log(2))
        flow.mean_log_gap = max(math.log1p(1 / labels_per_ms), shortest)

    if not (joined := [(stream, part) for stream, part in labelled if stream.flow.joined]):
        return
    flow.joined = math.ceil(_total(joined, lambda stream: stream.flow.joined))
    flow.oldest_joined_ms = min(stream.flow.oldest_joined_ms for stream, _ in joined)
    flow.newest_joined_ms = max(stream.flow.newest_joined_ms for stream, _ in joined)
    flow.labels = _total(joined, lambda stream: stream.flow.labels)
    until_ms = max(flow.latest_ms - united.skew.offset_ms, flow.newest_joined_ms)
    flow.rows_until = rows_by(united.timeline, until_ms)
    # Where labels are rare, each stream counts only from its own first one, and some have had none yet.
    flow.rows_before = _total(everyone, lambda stream: _rows_before_labels(stream, flow.oldest_joined_ms))
    share_labelled = min(flow.labels / max(flow.rows_until - flow.rows_before, 1.0), 1.0)
    flow.rate = share_labelled * flow.joined / (flow.joined + DOUBTED_LABELS)


def _rows_before_labels(stream: Stream, oldest_joined_ms: int) -> float:
    flow = stream.flow
    has_forgotten = flow.labels < flow.joined
    return float(flow.rows_before) if has_forgotten else rows_by(stream.timeline, oldest_joined_ms - 1)


def _unite_silences(united: Stream, streams: Weighted) -> None:
    silence, hold = united.silence, united.hold
    in_doubt = [pair for pair in streams if pair[0].silence.in_doubt]
    is_common = _is_most(in_doubt, streams)
    paused = [pair for pair in streams if pair[0].silence.extension_ms]
    held = [pair for pair in streams if pair[0].hold.worked_until_ms != pair[0].flow.latest_ms]
    # A long gap among a few rare labels is chance, and must not hold up everyone's rows.
    if not _is_most(paused, streams):
        paused = [pair for pair in paused if _is_weighty(pair[0])]
    if not _is_most(held, streams):
        held = [pair for pair in held if _is_weighty(pair[0])]

    silence.in_doubt = is_common
    if is_common:
        _unite_doubts(united, in_doubt, streams)
        held += in_doubt
    silence.extension_ms = max((stream.silence.extension_ms for stream, _ in paused), default=0)
    silence.closes_ms = max([silence.closes_ms, *(stream.silence.closes_ms for stream, _ in paused)])
    silence.settles_ms = max((stream.silence.settles_ms for stream, _ in held), default=NO_TIME)
    hold.worked_until_ms = min(
        (stream.hold.worked_until_ms for stream, _ in held), default=united.flow.latest_ms
    )
    hold.has_resumed = bool(held)


def _unite_doubts(united: Stream, in_doubt: Weighted, streams: Weighted) -> None:
    """The united silence is the one that ended last, less the time in which others like it had labels."""
    silence = united.silence
    silences = [stream.silence for stream, _ in in_doubt]
    _copy(max(silences, key=lambda own: own.to_ms), silence)
    for own in silences:
        if own.from_ms < silence.to_ms and own.to_ms > silence.from_ms:
            silence.from_ms = max(silence.from_ms, own.from_ms)
            silence.to_ms = min(silence.to_ms, own.to_ms)

    def labels_since(stream: Stream) -> float:
        own = stream.silence
        if own.from_ms < silence.to_ms and own.to_ms > silence.from_ms:
            return float(own.labels_since)
        return float(stream.flow.rate * rows_due_between(stream, silence.from_ms, stream.flow.latest_ms))

    silence.labels_since = round(_total(streams, labels_since))
    rates = _total(in_doubt, lambda stream: stream.silence.rate_before)
    silence.rate_before = rates / _total(in_doubt, lambda _: 1)


def _due_in_silence(stream: Stream) -> float:
    silence = stream.silence
    return float(silence.rate_before * rows_due_between(stream, silence.from_ms, silence.to_ms))


def _is_weighty(stream: Stream) -> bool:
    return bool(_due_in_silence(stream) >= stream.settings.labels_due)


def _lacks_labels(stream: Stream) -> bool:
    silence = stream.silence
    due_after = silence.rate_before * rows_due_between(stream, silence.to_ms, stream.flow.latest_ms)
    return _is_weighty(stream) and bool(shortfall(_due_in_silence(stream), due_after, silence.labels_since))


def _hidden_silence(stream: Stream, united: Stream) -> list[Loss]:
    """The time since the stream's last label, if its labels are overdue and others' have kept coming."""
    flow, until_ms = stream.flow, united.flow.latest_ms
    if flow.latest_ms == NO_TIME:
        rate = united.flow.rate if stream.hold.is_announced else 0.0
    else:
        rate = 0.0 if is_on_schedule(stream, stream.progress.labels_read_ms) else flow.rate
    due = rate * rows_due_between(stream, flow.latest_ms, until_ms)
    if due < stream.settings.labels_due:
        return []
    return [(int(flow.latest_ms), int(max(until_ms, stream.progress.labels_read_ms)))]
