"""Joins labels to rows by id, and says in what order to predict and learn.

It never looks at a feature or an answer. Three times drive it, and none goes back: the clock, which
is the latest time seen, and how far each topic is known to have been read. A row's wait starts at
the clock, and ends only when the label topic has been read past it.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from tailrace.engine.events import FEATURES_READ, LABEL, LABELS_LOST, LABELS_READ, ROW, Events
from tailrace.engine.outcomes import CONCERNS, Tally
from tailrace.engine.silence import FOREVER, Silence
from tailrace.engine.waiting import LATE, REPEATED, UNUSED, ParkedLabels, SettledIds, WaitingRows
from tailrace.records.blocks import NO_TIME
from tailrace.records.outputs import Alert
from tailrace.topology import Topology

_SCALARS = ("clock_ms", "labels_read_ms", "features_read_ms", "rows", "labels", "refused", "steps_taken")


@dataclass(slots=True)
class Plan:
    """The steps that a run of events calls for."""

    steps: list[int] = field(default_factory=list)
    """A row's place to predict it, or the complement of its place to learn it."""
    labels: list[Any] = field(default_factory=list)
    """This and the next two have an entry for each learning step."""
    label_times_ms: list[int] = field(default_factory=list)
    clocks_ms: list[int] = field(default_factory=list)
    defaulted: set[int] = field(default_factory=set)
    """Places of the rows that are learned with the default label."""
    dropped: list[int] = field(default_factory=list)
    """Places of the rows that end without being learned."""
    alerts: list[Alert] = field(default_factory=list)
    stopped_at: int | None = None
    """The event that was begun and not finished, if the limit of steps was reached."""


class Join:
    def __init__(self, topology: Topology) -> None:
        settings = topology.labels
        self._wait_ms = settings.wait_ms
        self._default = topology.default_label
        self._match_all = settings.match == "all"

        self.waiting = WaitingRows(settings.max_waiting)
        self.settled = SettledIds(settings.max_remembered)
        self.parked = ParkedLabels()
        self.silence = Silence(
            math.inf if settings.silence in ("off", False) else float(settings.silence), self._wait_ms
        )
        self.tally = Tally()

        self.clock_ms = self.labels_read_ms = self.features_read_ms = NO_TIME
        self.rows = self.labels = self.refused = self.steps_taken = 0
        self._plan = Plan()

    @property
    def next_row_deadline_ms(self) -> int:
        return next(iter(self.waiting.deadlines_ms.values()), FOREVER)

    @property
    def next_label_deadline_ms(self) -> int:
        return next(iter(self.parked.deadlines_ms.values()), FOREVER)

    def run(self, events: Events, most_defaults: int) -> Plan:
        """Apply the events. A jump of the clock can end many waits at once: that alone can stop a run."""
        plan = self._plan = Plan()
        self.waiting.reserve(len(events.features))
        rows = zip(events.features.ids, events.features.rejects, strict=True)
        labels = zip(events.labels.ids, events.labels.labels, strict=True)
        silence = self.silence
        # Nothing ends before these times, so the queues need no look until then.
        row_due_ms = label_due_ms = NO_TIME

        flags = zip(events.kinds.tolist(), events.read.tolist(), events.times_ms.tolist(), strict=True)
        for position, (kind, read, time_ms) in enumerate(flags):
            if time_ms > self.clock_ms:
                self.clock_ms = time_ms
            if read & FEATURES_READ and time_ms > self.features_read_ms:
                self.features_read_ms = time_ms
                if time_ms > label_due_ms:
                    label_due_ms = self._end_parking()
            if read & LABELS_READ and time_ms > self.labels_read_ms:
                self.labels_read_ms = time_ms
                if self.rows >= silence.check_from_row:
                    self._check_silence()
            if self.labels_read_ms > row_due_ms:
                row_due_ms = self._end_waits(most_defaults)
                if self.labels_read_ms > row_due_ms:
                    plan.stopped_at = position
                    break

            if kind == ROW:
                row_id, reject = next(rows)
                if row_id is not None:
                    self._on_row(row_id)
                else:
                    self._on_refused("rejected" if reject else "skipped")
            elif kind == LABEL:
                row_id, label = next(labels)
                if row_id is not None:
                    self._on_label(row_id, label, time_ms)
                else:
                    self._on_refused("rejected")
            elif kind == LABELS_LOST:
                silence.begin()
        self.steps_taken += len(plan.steps)
        return plan

    def _on_row(self, row_id: str) -> None:
        waiting, clock_ms = self.waiting, self.clock_ms
        if clock_ms >= self.silence.next_mark_ms:
            self.silence.mark(clock_ms, self.rows)
        self.rows += 1
        place = waiting.free.pop()
        waiting.ids[place] = row_id
        self._plan.steps.append(place)

        if row_id in waiting.places and not self._match_all:
            self._drop(place, "duplicate", self.rows)
        elif len(waiting.deadlines_ms) >= waiting.sample_from and not waiting.has_room_for(row_id):
            self._drop(place, "unsampled", self.rows)
            self.settled.remember(row_id, UNUSED, clock_ms + 2 * self._wait_ms, clock_ms)
            if row_id in self.parked.labels:
                self.parked.take(row_id)
                self._count("unused")
        else:
            waiting.add(place, row_id, clock_ms + self._wait_ms)
            if row_id in self.parked.labels:
                self._settle(place, *self.parked.take(row_id))
                self._count("matched")
                self.silence.on_match(self.rows, 0)

    def _on_label(self, row_id: str, label: Any, time_ms: int) -> None:
        waiting = self.waiting
        self.labels += 1
        if time_ms != NO_TIME:
            self.silence.on_label(self.labels_read_ms, self.rows)
        found = waiting.places.get(row_id)
        if found is None:
            self._on_stray_label(row_id, label, time_ms)
        else:
            places = list(found) if isinstance(found, dict) else (found,)
            waited_ms = self.labels_read_ms + self._wait_ms - waiting.deadlines_ms[places[0]]
            self.silence.on_match(self.rows, waited_ms if waited_ms > 0 else 0)
            outcome = "repeated"
            for place in places:
                if label is None or place not in waiting.held:
                    self._settle(place, label, time_ms)
                    outcome = "matched"
            self.tally.counts[outcome] += 1

    def _on_stray_label(self, row_id: str, label: Any, time_ms: int) -> None:
        known = "repeated" if row_id in self.parked.labels else None
        if outcome := known or self.settled.outcome_of_label(row_id, self.labels_read_ms):
            self._count(outcome, self.labels)
            return
        if len(self.parked.labels) >= self.waiting.most:
            self.parked.take(next(iter(self.parked.labels)))
            self._count("orphan", self.labels)
        self.parked.add(row_id, label, time_ms, self.clock_ms + self._wait_ms)

    def _on_refused(self, outcome: str) -> None:
        self.refused += 1
        self._count(outcome, self.rows + self.labels + self.refused)

    def _settle(self, place: int, label: Any, time_ms: int) -> None:
        if label is None:
            self._release(place, REPEATED)
            self._drop(place, "cancelled")
        elif self._default is None:
            self._release(place, REPEATED)
            self._learn(place, label, time_ms, "joined")
        else:
            # Learning it now would teach clicks a whole wait before non-clicks.
            self.waiting.held[place] = (label, time_ms)

    def _end_waits(self, most_defaults: int) -> int:
        """End the waits that are over, and return the earliest time at which another can end."""
        waiting, plan = self.waiting, self._plan
        while waiting.deadlines_ms:
            place, deadline_ms = next(iter(waiting.deadlines_ms.items()))
            if deadline_ms >= self.labels_read_ms:
                return deadline_ms
            if self._default is not None and len(plan.labels) >= most_defaults:
                return deadline_ms
            held = waiting.held.get(place)
            self._release(place, REPEATED if held else LATE)
            if deadline_ms - self._wait_ms < self.silence.censor_before_ms:
                # Labelled rows go too: keeping them alone would inflate their share.
                self._drop(place, "censored")
            elif held:
                self._learn(place, *held, "joined")
            elif self._default is None:
                self._drop(place, "expired")
            else:
                plan.defaulted.add(place)
                self._learn(place, self._default, deadline_ms, "defaulted")
        return self.clock_ms + self._wait_ms

    def _end_parking(self) -> int:
        while self.next_label_deadline_ms < self.features_read_ms:
            self.parked.take(next(iter(self.parked.deadlines_ms)))
            self._count("orphan", self.labels)
        return min(self.next_label_deadline_ms, self.clock_ms + self._wait_ms)

    def _check_silence(self) -> None:
        silence = self.silence
        if silence.has_begun(self.labels_read_ms, self.clock_ms, self.rows):
            rows, usual = self.rows - silence.rows_at_last_label, max(silence.rows_per_label, 1)
            message = (
                f"No label has come for {rows} rows, where one in {usual:.0f} is usual. "
                "Rows that wait through the silence and get no label are not learned."
            )
            figures = {"rows": rows, "last_label_time": silence.last_label_ms}
            self._plan.alerts.append(Alert(self._step, "labels_silent", self.clock_ms, message, figures))
            silence.begin()

    def _release(self, place: int, reason: int) -> None:
        self.waiting.remove(place)
        self.settled.remember(self.waiting.ids[place], reason, self.clock_ms + self._wait_ms, self.clock_ms)

    def _learn(self, place: int, label: Any, time_ms: int, outcome: str) -> None:
        plan = self._plan
        plan.steps.append(~place)
        plan.labels.append(label)
        plan.label_times_ms.append(time_ms)
        plan.clocks_ms.append(self.clock_ms)
        self.tally.counts[outcome] += 1

    def _drop(self, place: int, outcome: str, total: int = 0) -> None:
        self._plan.dropped.append(place)
        self._count(outcome, total)

    def _count(self, outcome: str, total: int = 0) -> None:
        if outcome not in CONCERNS:
            self.tally.counts[outcome] += 1
        elif alert := self.tally.count_bad(outcome, total, self._step, max(self.clock_ms, 0)):
            self._plan.alerts.append(alert)

    @property
    def _step(self) -> int:
        return self.steps_taken + len(self._plan.steps)

    def state(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _SCALARS},
            "waiting": self.waiting.state(),
            "settled": self.settled.state(),
            "parked": self.parked.state(),
            "silence": asdict(self.silence),
            "counts": self.tally.counts,
            "spans": self.tally.spans,
        }

    def load(self, state: dict[str, Any]) -> None:
        for name in _SCALARS:
            setattr(self, name, state[name])
        self.waiting.load(state["waiting"])
        self.settled.load(state["settled"])
        self.parked.load(state["parked"])
        self.silence = Silence(**state["silence"])
        self.tally.counts, self.tally.spans = state["counts"], state["spans"]
