"""One partition's whole state, and the one way to change it: `apply`.

The join turns events into steps, the vote plays them, and what they gave is gathered as outputs.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.classes import Classes
from tailrace.engine.events import TICK, Events
from tailrace.engine.join import Join, Plan
from tailrace.engine.join.early import with_deferred
from tailrace.engine.join.ledger import hashes
from tailrace.engine.join.omitted import OmittedLabels
from tailrace.engine.pending.rows import Rows
from tailrace.engine.pending.shape import RowShape, marked, shape_of
from tailrace.engine.pending.spill_index import Index
from tailrace.engine.pending.spilled import SpilledRows
from tailrace.engine.run import Made, Steps
from tailrace.engine.stages.input_drift.stage import Inputs, Watch
from tailrace.engine.stages.retraining.reports import Command, Report
from tailrace.engine.stages.retraining.stage import Retrained
from tailrace.engine.stages.stage import Observed, Played, Setting
from tailrace.engine.stages.table import KINDS, observers_for
from tailrace.engine.stages.warm_start import Lesson, Progress
from tailrace.engine.unsupervised.voting import UnsupervisedVoting
from tailrace.engine.voting import Voting
from tailrace.models.table import Table
from tailrace.records.blocks import FeatureBlock
from tailrace.records.outputs import Alert, Answers, Examples, Outputs, Predictions
from tailrace.records.ranks import ranked
from tailrace.records.skipping import without_marks
from tailrace.topology import Topology
from tailrace.topology.values import Class

_BYTES_BESIDE_COLUMNS = 200
"""A waiting row's id, key and ledger entry."""


class Applied(NamedTuple):
    events: Events
    """The events that were applied. They are fewer than those given if `max_expirations` was reached."""
    finished: int
    """How many of those that were given need not be given again."""
    outputs: Outputs
    steps: int
    label_delays_ms: Ints
    """From each row that was joined to its label."""


class Partition:
    def __init__(self, topology: Topology, spilled: SpilledRows | None = None, stored: bool = False) -> None:
        """With `spilled`, waiting rows can leave memory. For `stored`, see `ModelSet`."""
        self.topology, self.spilled = topology, spilled
        self._with_examples = "examples" in topology.output_topics
        self._table = Table()
        self._table.shape("versions", np.int64)
        if topology.labels.early:
            self._table.shape("deferred", np.bool_)
        self._multiclass = None
        default = topology.default_label
        self.classes: Sequence[Class] = (False, True) if topology.label_task == "binary" else ()
        if topology.label_task == "multiclass":
            self._multiclass = Classes(topology.labels.max_classes, default)
            default = self._multiclass.default_number
            self.classes = self._multiclass.learned

        self.join = Join(topology.labels, np.nan if default is None else float(default), spilled)
        self._omitted = OmittedLabels(topology)
        self.rows = Rows(topology.features, self._table)
        kind = UnsupervisedVoting if topology.is_unsupervised else Voting
        self.voting = voting = kind(topology, self._table, self.rows, self.classes, stored)
        self.members, self.scores, self.newcomers = voting.members, voting.scores, voting.newcomers
        self.redeploys = 0
        self._take_shape(shape_of(topology.features, marked(self.members.voices), topology.labels.wait_ms))
        self.watch = Watch(topology) if topology.watch.enabled else None
        self.observers = observers_for(
            Setting(topology, self._table, self.rows, self.members.layout, self.classes)
        )

        self.history = Progress()
        self.on_played: Callable[[Played], None] | None = None

    def _take_shape(self, shape: RowShape) -> None:
        self.shape = shape
        if self.spilled:
            self.spilled.serve(self._table, shape)

    @property
    def retrained(self) -> Retrained | None:
        return self.voting.retrained

    @property
    def model_version(self) -> int:
        return self.voting.model_version

    @property
    def lost(self) -> dict[str, str]:
        return self.voting.lost

    @property
    def arrived_classes(self) -> Sequence[Class]:
        return self._multiclass.state()["arrived"] if self._multiclass else ()

    @property
    def table(self) -> Table:
        """For `on_played`, which may keep columns of its own with each waiting row."""
        return self._table

    @property
    def counts(self) -> dict[str, int]:
        return self.join.counts

    def report(self) -> Report | None:
        join, retrained = self.join, self.retrained
        if retrained is None or self.topology.retrain is None:
            return None
        slot = join.oldest_waiting_slot
        oldest = None if slot is None else self._table["predicted_at"][slot]
        if self.spilled and self.spilled.count:
            oldest = self.spilled.oldest("predicted_at")
        return retrained.report(join.clock_ms, self.voting.learned, join.steps, oldest)

    def slots_of(self, row_id: str) -> Ints:
        """Where the table shows the waiting rows of an id, until the partition is next used."""
        slots = self.join.state()[1]
        if self.spilled:
            slots = np.concatenate([self.spilled.show(hashes([row_id])), slots])
        own: Ints = slots[self._table["ids"][slots] == row_id]
        return own

    def spill_beyond(self, budget_bytes: int) -> None:
        """Move the oldest waiting rows out of memory, in whole pages. No output depends on it."""
        if spilled := self.spilled:
            most = budget_bytes // (self._table.row_bytes + self.rows.text_bytes + _BYTES_BESIDE_COLUMNS)
            while self.join.waiting_in_memory >= max(most, spilled.rows_to_a_page):
                spilled.spill(self.join.take_oldest(spilled.rows_to_a_page))
            spilled.tidy()

    def compile(self) -> None:
        """Play nothing, so that compiled code is ready before the first record."""
        self.voting.compile()
        if self.rows.windows:
            self.rows.windows.compile()
        if self.watch:
            self.watch.compile()
        self.apply(Events.signal(TICK), max_expirations=0)
        self.join.state()
        self.join.compile()
        Index(1).compile()
        ranked(np.empty(0, np.int64), 0, 0, False, True)

    def apply(
        self, events: Events, max_expirations: int = sys.maxsize, served_before: Answers | None = None
    ) -> Applied:
        """In a replay, `served_before` stands in for the answers, so that scores are of what was served."""
        alerts = self.obey(events.commands)
        events, labels = self._numbered(events)
        table, block = self._table, events.features.accepted()
        first_step, classes_before, slots = self.join.steps, len(self.classes), table.take(len(block))
        plan = self.join.run(events, block.ids, slots, labels, max_expirations)
        if plan.finished < len(events):
            events = events.stopped_at(plan.finished, was_begun=plan.began_next)
            block = events.features.accepted()
            table.release(slots[len(block) :])
        if plan.early is not None:
            table["deferred"][slots[: len(block)]] = False
            table["deferred"][plan.deferred] = True
            plan = plan._replace(early=with_deferred(plan.early, plan.steps, first_step, table["deferred"]))

        steps, new_classes = self._lay_out(plan, first_step)
        predicted, learned = slots[: len(block)], steps.slots[steps.learned]
        alerts += self._store(steps, block)
        if self.topology.labels.minus:
            timed = steps.learned[plan.steps["defaulted"][steps.learned] == 0]
            spans_ms = steps.labels[timed] - table["times_ms"][steps.slots[timed]]
            steps.labels[timed] = spans_ms / self.topology.labels.unit_ms
        cold = np.zeros(len(predicted), dtype=np.bool_)
        retrained = np.zeros((len(predicted), 2, max(len(self.classes), 1))) if self.retrained else None
        alerts += self.voting.play(steps, new_classes, Made(cold, retrained), served_before)
        if self.watch and len(predicted):
            inputs = Inputs(table["numbers"], table["categories"], table["served"], predicted, cold)
            alerts += self.watch.update(
                inputs, steps.first + steps.predicted, steps.clocks_ms[steps.predicted]
            )
        played, observed = Played(block, plan, steps, new_classes, cold), Observed(alerts=alerts)
        if self.topology.threshold:
            observed.fields["prediction"] = (table["decisions"][predicted] > 0).tolist()
            observed.fields["threshold"] = table["thresholds"][predicted].tolist()
        observed.documents |= self.voting.take_documents()
        for observer in self.observers.values():
            observer.observe(played, observed)

        predictions = Predictions(
            block.ids,
            block.keys,
            block.times_ms,
            Answers(table["votes"][predicted], table["served"][predicted], retrained),
            table["weights"][predicted],
            self.retrained.seats(predicted) if self.retrained and self.topology.retrain else None,
            table["versions"][predicted],
            cold,
            classes_before + np.searchsorted(new_classes, steps.predicted),
            observed.fields,
        )
        examples = self._examples(plan, steps) if self._with_examples else None
        lessons = plan.steps[steps.learned]
        delays_ms = (lessons["label_time_ms"] - table["times_ms"][learned])[lessons["defaulted"] == 0]
        alerts.sort(key=lambda alert: (alert.step, alert.kind))
        # Many events may lie between two steps, so the join's alerts keep their own order.
        alerts = sorted(alerts + plan.alerts, key=lambda alert: alert.step)
        if self.on_played:
            self.on_played(played)
        table.release(learned)
        table.release(plan.dropped)
        outputs = Outputs(
            self.classes,
            self.members.voices,
            predictions,
            examples,
            alerts,
            events.features,
            events.labels,
            observed.documents,
        )
        return Applied(events, plan.finished, outputs, len(plan.steps), delays_ms)

    def obey(self, commands: Sequence[Command]) -> list[Alert]:
        join = self.join
        if commands and commands[0].action == "history":
            return self._learn_history(Lesson.of(**commands[0].figures))
        return [notice.at(join.steps, join.clock_ms) for notice in self.voting.obey(commands, join.clock_ms)]

    def _learn_history(self, lesson: Lesson) -> list[Alert]:
        slots, self.history = self._table.take(len(lesson.rows)), lesson.progress
        plan = lesson.plan(slots, self._numbered(lesson.label_events)[1])
        (steps, new_classes), cold = self._lay_out(plan, 0), np.zeros(len(slots), np.bool_)
        alerts = self._store(steps, lesson.rows) + self.voting.practise(steps, new_classes, cold)
        for name, observer in self.observers.items():
            if KINDS[name].learns_history:
                observer.observe(Played(lesson.rows, plan, steps, new_classes, cold), Observed(alerts=alerts))
        self._table.release(slots)
        return alerts + [self.history.notice().at(0, self.history.before_ms or 0)] * self.history.is_done

    def _numbered(self, events: Events) -> tuple[Events, Floats]:
        """Also return the labels as the join carries them."""
        if self._multiclass:
            return self._multiclass.number(events)
        events = self._omitted.settle(events, self.counts)
        return events, np.array(events.labels.labels, dtype=np.float64)

    def _lay_out(self, plan: Plan, first_step: int) -> tuple[Steps, list[int]]:
        """Return the steps, and the numbers of those that learn a class for the first time."""
        slots, labels = plan.steps["slot"].copy(), plan.steps["label"].copy()
        predicting, firsts = np.isnan(labels), list[int]()
        predicted, learned = np.flatnonzero(predicting), np.flatnonzero(~predicting)
        if self._multiclass:
            labels[learned], firsts = self._multiclass.encode(labels[learned].astype(np.int64))
        steps = Steps(first_step, slots, labels, plan.steps["clock_ms"], predicted, learned, plan.early)
        return steps, [int(learned[i]) for i in firsts]

    def _store(self, steps: Steps, block: FeatureBlock) -> list[Alert]:
        alerts, block = [], without_marks(block) if self.topology.labels.skip_if else block
        for i, name in self.rows.store(steps.slots[steps.predicted], block) if len(block) else ():
            step = steps.first + int(steps.predicted[i]) + 1
            alerts.append(self.rows.capped(name).at(step, int(block.times_ms[i])))
        return alerts

    def _examples(self, plan: Plan, steps: Steps) -> Examples:
        table, slots = self._table, steps.slots[steps.learned]
        return Examples(
            table["ids"][slots].tolist(),
            table["keys"][slots].tolist(),
            table["times_ms"][slots],
            plan.steps["label_time_ms"][steps.learned],
            self.rows.features(slots),
            steps.labels[steps.learned],
            table["served"][slots],
            table["decisions"][slots],
            plan.steps["defaulted"][steps.learned],
        )

    def state(self, without: Collection[str] = ()) -> dict[str, Any]:
        """All that `load` needs, but the shelved rows. It shares our memory: use it at once."""
        join, waiting = self.join.state()
        return self.voting.state(without) | {
            "redeploys": self.redeploys,
            "history": astuple(self.history),
            "join": join,
            "classes": self._multiclass and self._multiclass.state(),
            "label_field_seen": self._omitted.state(self.counts),
            "vocabularies": self.rows.state(),
            "windows": self.rows.windows_state(),
            "shape": self.shape,
            "table": self._table.state(waiting),
            "watch": self.watch and self.watch.state(),
            "observers": {name: observer.state() for name, observer in self.observers.items()},
        }

    def load(self, state: dict[str, Any], same_river: bool = True) -> None:
        """Take up a state, on a partition that has applied nothing. See `lost` afterwards."""
        self.redeploys, self.history = state["redeploys"], Progress(*state["history"])
        self.join.load(state["join"])
        if self._multiclass:
            self._multiclass.load(state["classes"])
            self.join.set_default(self._multiclass.default_number)
        self._omitted.load(state["label_field_seen"])
        self.rows.load(state["vocabularies"])
        self.rows.load_windows(state["windows"])
        self._take_shape(msgspec.convert(state["shape"], RowShape))
        self.voting.load(state, same_river)
        self._table.load(state["table"])
        if self.watch and state["watch"]:
            self.watch.load(state["watch"])
        for name in self.observers.keys() & state["observers"].keys():
            self.observers[name].load(state["observers"][name])
