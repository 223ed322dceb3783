"""One partition's whole state, and the one way to change it: `apply`.

The join turns events into steps, and the members play them as tapes. A tape ends wherever the
members may change: at each decision point, and before a new class. Those points do not depend on how
the events were batched, so neither do the outputs.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Ints
from tailrace.engine.drift import DriftWatch
from tailrace.engine.events import TICK, Events
from tailrace.engine.imported import unloadable
from tailrace.engine.join import Join, Plan
from tailrace.engine.join.ledger import hashes
from tailrace.engine.members import Members
from tailrace.engine.messages import Command, DriftNotice, Report
from tailrace.engine.newcomers import Newcomers
from tailrace.engine.retrained import Retrained
from tailrace.engine.rows import Rows
from tailrace.engine.shape import RowShape, marked
from tailrace.engine.shelved import ShelvedRows
from tailrace.engine.shelved.index import Index
from tailrace.engine.table import Table
from tailrace.engine.vocabulary import Classes
from tailrace.engine.watch import Inputs, Watch
from tailrace.evaluation.scoreboard import Scoreboard
from tailrace.evaluation.scores import losses
from tailrace.learners.tape import Tape
from tailrace.records.blocks import FeatureBlock
from tailrace.records.outputs import Alert, Answers, Examples, Outputs, Predictions
from tailrace.topology import Topology
from tailrace.topology.retraining import Retrain
from tailrace.topology.values import Class

STEPS_PER_DECISION = 256
STEPS_PER_RARE_DECISION = 2_048
"""Where only a compiled member's failure could call for one. Short tapes would cost more than the models."""

DRIFT, RETRAINED = "(drift)", "(retrained)"
_BYTES_BESIDE_COLUMNS = 200
"""A waiting row's id, key and ledger entry."""
_SCALARS = ("redeploys", "_resets", "_learned", "_cold", "_reset_due", "_watch_from_version")


class Applied(NamedTuple):
    events: Events
    """The events that were applied. They are fewer than those given if `most_ended` was reached."""
    outputs: Outputs
    steps: int
    label_delays_ms: Ints
    """From each row that was joined to its label."""


class Steps(NamedTuple):
    """A plan as arrays."""

    first: int
    places: Ints
    labels: Floats
    clocks_ms: Ints
    predicted: Ints
    """This and the next are the numbers of the steps that predict, and of those that learn."""
    learned: Ints


class Played(NamedTuple):
    """One run, while the table still holds the rows that it learned and dropped."""

    rows: FeatureBlock
    """Those that were predicted."""
    plan: Plan
    steps: Steps
    new_classes: list[int]
    """The numbers of the steps that learn a class for the first time."""


class Made(NamedTuple):
    """For each row that is predicted, what its tape fills in."""

    cold: NDArray[np.bool_]
    retrained: Floats | None


class Partition:
    def __init__(self, topology: Topology, shelved: ShelvedRows | None = None, stored: bool = False) -> None:
        """With `shelved`, waiting rows can leave memory. For `stored`, see `Members`."""
        self.topology, self.shelved = topology, shelved
        self._with_examples = "examples" in topology.output_topics
        self._table = Table()
        self._table.shape("versions", np.int64)
        self._multiclass = None
        default = topology.default_label
        self.classes: Sequence[Class] = (False, True) if topology.task == "binary" else ()
        if topology.task == "multiclass":
            self._multiclass = Classes(topology.labels.max_classes, default)
            default = self._multiclass.default_number
            self.classes = self._multiclass.learned

        self.join = Join(topology.labels, np.nan if default is None else float(default), shelved)
        self.rows = Rows(topology.features, self._table)
        self.members = Members(topology, self._table, self.rows.vocabularies, self.classes, stored)
        self.scores = Scoreboard(topology.task, self.members.voices, topology.metrics.window)
        self.newcomers = Newcomers(topology, self.members, self.rows, self.scores, self.classes)
        self._drift: DriftWatch | None = None
        self._lost: dict[str, str] = {}
        if topology.drift.use != "off":
            with unloadable(partial(self._lost.setdefault, DRIFT)) if stored else nullcontext():
                self._drift = DriftWatch(topology.drift, topology.task != "regression", topology.seed)
        features, self.redeploys = topology.features, 0
        numbers, categories, voices = map(
            marked, (features.numbers, features.categories, self.members.voices)
        )
        self._take_shape(RowShape(numbers, categories, voices, topology.labels.wait_ms))
        self.watch = Watch(topology) if topology.watch.enabled else None

        may_reset = topology.drift.action == "reset" or self.members.any_imported
        self._decide_every = STEPS_PER_DECISION if may_reset else STEPS_PER_RARE_DECISION
        self.retrained: Retrained | None = None
        if topology.retrain:
            self._with_retraining()
        self._resets, self._watch_from_version, self._learned = 0, 1, 0
        self._cold, self._reset_due = True, False
        self.on_played: Callable[[Played], None] | None = None

    def _take_shape(self, shape: RowShape) -> None:
        self.shape = shape
        if self.shelved:
            self.shelved.serve(self._table, shape)

    @property
    def lost(self) -> dict[str, str]:
        """The parts of a stored state that could not be taken up, and why. A redeploy replaces them."""
        retrained = (
            {RETRAINED: "a version cannot be loaded"} if self.retrained and self.retrained.lost else {}
        )
        return self.members.lost | self._lost | retrained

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

    @property
    def model_version(self) -> int:
        return 1 + self._resets + (self.retrained.changes if self.retrained else 0)

    def report(self) -> Report | None:
        join, retrained = self.join, self.retrained
        if retrained is None or self.topology.retrain is None:
            return None
        place = join.oldest_waiting_place
        oldest = None if place is None else self._table["predicted_at"][place]
        if self.shelved and self.shelved.count:
            oldest = self.shelved.oldest("predicted_at")
        return retrained.report(join.clock_ms, self._learned, join.steps, oldest)

    def places_of(self, row_id: str) -> Ints:
        """Where the table shows the waiting rows of an id, until the partition is next used."""
        places = self.join.state()[1]
        if self.shelved:
            places = np.concatenate([self.shelved.show(hashes([row_id])), places])
        own: Ints = places[self._table["ids"][places] == row_id]
        return own

    def shelve_beyond(self, budget_bytes: int) -> None:
        """Move the oldest waiting rows out of memory, in whole pages. No output depends on it."""
        if shelved := self.shelved:
            most = budget_bytes // (self._table.row_bytes + _BYTES_BESIDE_COLUMNS)
            while self.join.waiting_in_memory >= max(most, shelved.page_rows):
                shelved.shelve(self.join.take_oldest(shelved.page_rows))
            shelved.tidy()

    def next_version(self) -> int:
        self._resets += 1
        return self.model_version

    def _with_retraining(self) -> Retrained:
        """Once there, it stays even if the topology turns it off: its versions must never come twice."""
        if self.retrained is None:
            settings = self.topology.retrain or Retrain()
            self.retrained = Retrained(settings, self.topology.task, self._table, self.rows, self.classes)
            self.retrained.widen(self.members.width)
            self._decide_every = STEPS_PER_DECISION
        return self.retrained

    def compile(self) -> None:
        """Play nothing, so that compiled code is ready before the first record."""
        places, labels, table = np.empty(0, np.int64), np.empty(0), self._table
        tape = Tape(places, labels, table["numbers"], table["categories"])
        self.members.vote(tape, 0, 0, places)
        self.members.combine(tape)
        losses(labels, places, table["served"], False)
        if self.retrained:
            self.retrained.learn(places, places, labels)
        if self._drift:
            self._drift.check()
        if self.watch:
            self.watch.compile()
        self.apply(Events.signal(TICK), most_ended=0)
        self.join.state()
        self.join.compile()
        Index(1).compile()

    def apply(
        self, events: Events, most_ended: int = sys.maxsize, served_before: Answers | None = None
    ) -> Applied:
        """In a replay, `served_before` stands in for the answers, so that scores are of what was served."""
        alerts = self.obey(events.commands)
        if self._multiclass:
            events, labels = self._multiclass.number(events)
        else:
            labels = np.array(events.labels.labels, dtype=np.float64)
        table, block = self._table, events.features.accepted()
        first_step, classes_before, places = self.join.steps, len(self.classes), table.take(len(block))
        plan = self.join.run(events, block.ids, places, labels, most_ended)
        if plan.finished < len(events):
            events = events.stopped_at(plan.finished)
            block = events.features.accepted()
            table.release(places[len(block) :])

        steps, new_classes = self._lay_out(plan, first_step)
        predicted, learned = places[: len(block)], steps.places[steps.learned]
        alerts += plan.alerts + self._store(steps, block)
        cold = np.zeros(len(predicted), dtype=np.bool_)
        retrained = np.zeros((len(predicted), 2, max(len(self.classes), 1))) if self.retrained else None
        alerts += self._play(steps, new_classes, Made(cold, retrained), served_before)
        if self.watch and len(predicted):
            inputs = Inputs(table["numbers"], table["categories"], table["served"], predicted, cold)
            alerts += self.watch.update(
                inputs, steps.first + steps.predicted, steps.clocks_ms[steps.predicted]
            )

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
        )
        examples = self._examples(plan, steps) if self._with_examples else None
        lessons = plan.steps[steps.learned]
        delays_ms = (lessons["label_time_ms"] - table["times_ms"][learned])[lessons["defaulted"] == 0]
        alerts.sort(key=lambda alert: (alert.step, alert.kind))
        if self.on_played:
            self.on_played(Played(block, plan, steps, new_classes))
        table.release(learned)
        table.release(plan.dropped)
        outputs = Outputs(
            self.classes, self.members.voices, predictions, examples, alerts, events.features, events.labels
        )
        return Applied(events, outputs, len(plan.steps), delays_ms)

    def obey(self, commands: Sequence[Command]) -> list[Alert]:
        notices = []
        for command in commands:
            if command.action != "teach":
                notices += self._with_retraining().obey(command)
            elif self.newcomers.teach(**command.figures):
                if self.newcomers.nobody_votes:
                    self._cold = not self.newcomers.taught
                notices += self.newcomers.finish(self.next_version(), self.join.clock_ms)
        return [notice.at(self.join.steps, self.join.clock_ms) for notice in notices]

    def _lay_out(self, plan: Plan, first_step: int) -> tuple[Steps, list[int]]:
        """Return the steps, and the numbers of those that learn a class for the first time."""
        places, labels = plan.steps["place"].copy(), plan.steps["label"].copy()
        predicting, firsts = np.isnan(labels), list[int]()
        predicted, learned = np.flatnonzero(predicting), np.flatnonzero(~predicting)
        if self._multiclass:
            labels[learned], firsts = self._multiclass.encode(labels[learned].astype(np.int64))
        steps = Steps(first_step, places, labels, plan.steps["clock_ms"], predicted, learned)
        return steps, [int(learned[i]) for i in firsts]

    def _store(self, steps: Steps, block: FeatureBlock) -> list[Alert]:
        alerts = []
        for i, name in self.rows.store(steps.places[steps.predicted], block) if len(block) else ():
            most = self.topology.features.max_categories
            message = f"Field {name} has over {most} values (max_categories). New ones count as missing."
            step = steps.first + int(steps.predicted[i]) + 1
            alerts.append(Alert(step, "categories_capped", int(block.times_ms[i]), message, {"field": name}))
        return alerts

    def _play(
        self, steps: Steps, new_classes: list[int], made: Made, served_before: Answers | None
    ) -> list[Alert]:
        table, members, alerts, length = self._table, self.members, [], len(steps.places)
        decisions = range(-steps.first % self._decide_every, length, self._decide_every)
        cuts = sorted({0, *decisions, *new_classes, length})
        lessons_before, scored = np.searchsorted(steps.learned, cuts).tolist(), 0
        for (start, end), (first_lesson, end_lesson) in zip(
            pairwise(cuts), pairwise(lessons_before), strict=True
        ):
            if start in new_classes:
                self._widen(int(steps.labels[start]) + 1)
            lessons = steps.learned[first_lesson:end_lesson]
            rows = slice(start - first_lesson, end - end_lesson)
            places = steps.places[steps.predicted[rows]]
            table["versions"][places] = self.model_version
            if self._cold:
                made.cold[rows] = steps.predicted[rows] < (lessons[0] if len(lessons) else end)
                self._cold = not len(lessons)

            tape = Tape(
                steps.places[start:end], steps.labels[start:end], table["numbers"], table["categories"]
            )
            alerts += members.vote(tape, len(lessons), steps.first + start, steps.clocks_ms[start:end])
            if served_before:
                members.overwrite("votes", places, served_before.votes[rows])
            members.combine(tape)
            if self.retrained and made.retrained is not None:
                # A replay needs no model: they learn nothing here, and their answers are in the journal.
                given = served_before and served_before.retrained
                no_class_yet = (
                    self._multiclass and not self._learned + first_lesson and start not in new_classes
                )
                if given is None:
                    answers = self.retrained.answer(places, 0 if no_class_yet else members.width)
                else:
                    answers = given[rows, :, : members.width]
                made.retrained[rows, :, : members.width] = answers
                self.retrained.vote(places, steps.first + 1 + steps.predicted[rows], answers)
                self.retrained.learn(steps.places[lessons], steps.first + 1 + lessons, steps.labels[lessons])
            if served_before:
                members.overwrite("served", places, served_before.served[rows])

            if self._drift and len(lessons):
                alerts += self._watch(self._drift, steps, lessons)
            if (steps.first + end) % self._decide_every == 0:
                if self.newcomers.in_shadow:
                    self._score(steps, steps.learned[scored:end_lesson])
                    scored = end_lesson
                alerts += self._decide(steps.first + end, int(steps.clocks_ms[end - 1]))
        self._score(steps, steps.learned[scored:])
        self._learned += len(steps.learned)
        return alerts

    def _score(self, steps: Steps, lessons: Ints) -> None:
        places = steps.places[lessons]
        self.scores.update(steps.labels[lessons], self._table["served"][places], self._table["votes"][places])

    def _widen(self, width: int) -> None:
        self.members.widen(width)
        if self.retrained:
            self.retrained.widen(self.members.width)

    def _watch(self, drift: DriftWatch, steps: Steps, lessons: Ints) -> list[Alert]:
        if self._watch_from_version > 1:
            # What the models said before a reset is no evidence on the new ones.
            lessons = lessons[self._table["versions"][steps.places[lessons]] >= self._watch_from_version]
        regression = self.topology.task == "regression"
        served_losses = losses(
            steps.labels[lessons], steps.places[lessons], self._table["served"], regression
        )
        changes = drift.update(served_losses.tolist())
        self._reset_due |= bool(changes) and self.topology.drift.action == "reset"
        alerts = [
            notice.at(steps.first + int(lessons[n]) + 1, int(steps.clocks_ms[lessons[n]]))
            for n, notice in drift.failures
        ]
        for change in changes:
            step = int(lessons[change.position])
            notice = change.notice(self.topology.drift, regression)
            alerts.append(notice.at(steps.first + step + 1, int(steps.clocks_ms[step])))
            if self.retrained and self.topology.drift.action == "retrain":
                learned = self._learned + int(np.searchsorted(steps.learned, step))
                self.retrained.drift = DriftNotice(alerts[-1].time_ms, learned - change.rows_after)
                alerts.append(
                    alerts[-1]._replace(kind="retrain_requested", message="A drift asks for retraining.")
                )
        return alerts

    def _decide(self, step: int, time_ms: int) -> list[Alert]:
        any_reset, alerts = self.members.reset_failing(step, time_ms)
        alerts += [notice.at(step, time_ms) for notice in self.retrained.decide()] if self.retrained else []
        self._resets += any_reset or self._reset_due
        if ready := self.newcomers.ready(time_ms):
            alerts += [notice.at(step, time_ms) for notice in self.newcomers.seat(ready, self.next_version())]
        if self._drift and self._reset_due:
            self.members.reset_all()
            self._drift.restart()
            self._cold, self._reset_due, self._watch_from_version = True, False, self.model_version
            figures = {"model_version": self.model_version}
            alerts.append(
                Alert(step, "model_reset", time_ms, "All members start afresh after a drift.", figures)
            )
        return alerts

    def _examples(self, plan: Plan, steps: Steps) -> Examples:
        table, places = self._table, steps.places[steps.learned]
        return Examples(
            table["ids"][places].tolist(),
            table["keys"][places].tolist(),
            table["times_ms"][places],
            plan.steps["label_time_ms"][steps.learned],
            self.rows.features(places),
            steps.labels[steps.learned],
            table["served"][places],
            plan.steps["defaulted"][steps.learned],
        )

    def state(self, without: Collection[str] = ()) -> dict[str, Any]:
        """All that `load` needs, but the shelved rows. It shares our memory: use it at once."""
        join, waiting = self.join.state()
        return {
            "scalars": {name: getattr(self, name) for name in _SCALARS},
            "join": join,
            "classes": self._multiclass and self._multiclass.state(),
            "vocabularies": self.rows.state(),
            "shape": self.shape,
            "members": self.members.state(without),
            "newcomers": self.newcomers.state(),
            "table": self._table.state(waiting),
            "scores": self.scores.state(),
            "retrained": self.retrained and self.retrained.state(),
            "drift": self._drift.state() if self._drift and DRIFT not in without else None,
            "watch": self.watch and self.watch.state(),
        }

    def load(self, state: dict[str, Any], same_river: bool = True) -> None:
        """Take up a state, on a partition that has applied nothing. See `lost` afterwards."""
        for name in _SCALARS:
            setattr(self, name, state["scalars"][name])
        self.join.load(state["join"])
        if self._multiclass:
            self._multiclass.load(state["classes"])
            self.join.set_default(self._multiclass.default_number)
        self.rows.load(state["vocabularies"])
        self._take_shape(msgspec.convert(state["shape"], RowShape) if state["shape"] else self.shape)
        self.members.load(state["members"], same_river)
        self.newcomers.load(state["newcomers"])
        self._widen(self.members.width)
        if state["retrained"]:
            self._with_retraining().load(state["retrained"], same_river)
        self._table.load(state["table"])
        self.scores.load(state["scores"])
        if self._drift and state["drift"]:
            with unloadable(partial(self._lost.setdefault, DRIFT)):
                if not same_river:
                    raise ValueError("it was saved under another version of River")
                self._drift.load(state["drift"])
        if self.watch and state["watch"]:
            self.watch.load(state["watch"])
