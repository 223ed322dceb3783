"""One partition's vote: the members play the steps as tapes, and scores, drift and decisions follow.

A tape ends wherever the members may change: at each decision point, and before a new class. Those
points do not depend on how the events were batched, so neither do the outputs.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.engine.pending.rows import Rows
from tailrace.engine.run import Made, Steps
from tailrace.engine.stages.backfill import Newcomers
from tailrace.engine.stages.budget.stage import Budget
from tailrace.engine.stages.drift.stage import DriftActions
from tailrace.engine.stages.retraining.reports import Command, DriftNotice
from tailrace.engine.stages.retraining.stage import Retrained
from tailrace.engine.stages.threshold import Decider
from tailrace.evaluation.scoreboard import Scoreboard
from tailrace.evaluation.scores import losses
from tailrace.learners.tape import Tape
from tailrace.models.columns import tape_of
from tailrace.models.model_set import ModelSet
from tailrace.models.table import Table
from tailrace.records.outputs import Alert, Answers, Documents, Notice
from tailrace.topology import Topology
from tailrace.topology.retraining import Retrain
from tailrace.topology.values import Class

STEPS_PER_DECISION = 256
STEPS_PER_RARE_DECISION = 2_048
"""Where only a compiled member's failure could call for one. Short tapes would cost more than the models."""

RETRAINED = "(retrained)"
_SCALARS = ("_resets", "_learned", "_cold")


class Voting:
    def __init__(
        self, topology: Topology, table: Table, rows: Rows, classes: Sequence[Class], stored: bool
    ) -> None:
        self._topology, self._table, self._rows, self._classes = topology, table, rows, classes
        self.members = ModelSet(topology, self._table, self._rows.vocabularies, self._classes, stored)
        self.scores = Scoreboard(topology.task, self.members.voices, topology.metrics.window)
        self.newcomers = Newcomers(topology, self.members, self._rows, self.scores, self._classes)
        table.shape("decisions", np.int8)
        threshold = topology.threshold
        self._decider = threshold and Decider(threshold, table)
        self.budget = Budget(topology, table, self.members) if topology.budget else None
        self.drift = DriftActions(topology, table, self.members, stored)
        may_reset = topology.drift.action in ("reset", "recall") or self.members.any_imported
        self._decide_every = STEPS_PER_DECISION if may_reset else STEPS_PER_RARE_DECISION
        self.retrained: Retrained | None = None
        if topology.retrain:
            self._with_retraining()
        self._resets, self._learned, self._cold = 0, 0, True

    @property
    def lost(self) -> dict[str, str]:
        """The parts of a stored state that could not be taken up, and why. A redeploy replaces them."""
        retrained = (
            {RETRAINED: "a version cannot be loaded"} if self.retrained and self.retrained.lost else {}
        )
        return self.members.lost | self.drift.lost | retrained

    @property
    def model_version(self) -> int:
        return 1 + self._resets + (self.retrained.changes if self.retrained else 0)

    @property
    def learned(self) -> int:
        return self._learned

    @property
    def control_offset(self) -> int:
        """Of the next command to obey."""
        return self.retrained.next_offset if self.retrained else 0

    def take_documents(self) -> dict[str, Documents]:
        """Records that it has made for further outputs since the last call, by their role."""
        return {}

    def next_version(self) -> int:
        self._resets += 1
        return self.model_version

    def _with_retraining(self) -> Retrained:
        """Once there, it stays even if the topology turns it off: its versions must never come twice."""
        if self.retrained is None:
            settings = self._topology.retrain or Retrain()
            self.retrained = Retrained(settings, self._topology.task, self._table, self._rows, self._classes)
            self.retrained.widen(self.members.width)
            self._decide_every = STEPS_PER_DECISION
        return self.retrained

    def compile(self) -> None:
        slots, labels, table = np.empty(0, np.int64), np.empty(0), self._table
        tape = tape_of(table, slots, labels)
        self.members.vote(tape, 0, 0, slots)
        self.members.combine(tape)
        losses(labels, slots, table["served"], False)
        if self.retrained:
            self.retrained.learn(slots, slots, labels)
        self.drift.compile()

    def obey(self, commands: Sequence[Command], clock_ms: int) -> list[Notice]:
        notices = []
        for command in commands:
            if command.action == "allow" and self.budget:
                self.budget.allow(**command.figures)
            elif command.action != "teach":
                notices += self._with_retraining().obey(command)
            elif self.newcomers.teach(**command.figures):
                if self.newcomers.nobody_votes:
                    self._cold = not self.newcomers.taught
                notices += self.newcomers.finish(self.next_version(), clock_ms)
        return notices

    def play(
        self, steps: Steps, new_classes: list[int], made: Made, served_before: Answers | None
    ) -> list[Alert]:
        table, members, alerts, length = self._table, self.members, [], len(steps.slots)
        decisions = range(-steps.first % self._decide_every, length, self._decide_every)
        slot_ends = self.budget.cuts(steps.learned) if self.budget else ()
        cuts = sorted({0, *decisions, *slot_ends, *new_classes, length})
        lessons_before, scored = np.searchsorted(steps.learned, cuts).tolist(), 0
        for (start, end), (first_lesson, end_lesson) in zip(
            pairwise(cuts), pairwise(lessons_before), strict=True
        ):
            if start in new_classes:
                self._widen(int(steps.labels[start]) + 1)
            lessons = steps.learned[first_lesson:end_lesson]
            rows = slice(start - first_lesson, end - end_lesson)
            slots = steps.slots[steps.predicted[rows]]
            table["versions"][slots] = self.model_version
            if self._cold:
                made.cold[rows] = steps.predicted[rows] < (lessons[0] if len(lessons) else end)
                self._cold = not len(lessons)

            if self.budget:
                self.budget.choose(steps.slots[lessons], steps.labels[lessons])
            tape, failures = self._vote(steps, start, end, len(lessons))
            alerts += failures
            if served_before:
                members.overwrite("votes", slots, served_before.votes[rows])
            members.combine(tape)
            if self.retrained and made.retrained is not None:
                # A replay needs no model: they learn nothing here, and their answers are in the journal.
                given = served_before and served_before.retrained
                known = len(self._classes) - sum(step > start for step in new_classes)
                if given is None:
                    answers = self.retrained.answer(slots, known)
                else:
                    answers = given[rows, :, : members.width]
                made.retrained[rows, :, : members.width] = answers
                self.retrained.vote(slots, steps.first + 1 + steps.predicted[rows], answers)
                self.retrained.learn(steps.slots[lessons], steps.first + 1 + lessons, steps.labels[lessons])
            if served_before:
                members.overwrite("served", slots, served_before.served[rows])
            self._decide_on(slots, made.cold[rows])

            if self.drift.recall:
                self.drift.recall.follow(tape, table["served"])
            alerts += self._watch(steps, lessons)
            if self.budget:
                notices = self.budget.follow(
                    steps.slots[lessons], steps.labels[lessons], steps.clocks_ms[lessons]
                )
                alerts += [notice.at(steps.first + end, int(steps.clocks_ms[end - 1])) for notice in notices]
            if (steps.first + end) % self._decide_every == 0:
                if self.newcomers.in_shadow:
                    self._score(steps, steps.learned[scored:end_lesson])
                    scored = end_lesson
                alerts += self._decide(steps.first + end, int(steps.clocks_ms[end - 1]))
        if steps.early is not None:
            alerts += self._vote(steps, length, length + 1, 0)[1]  # Those that follow the last step.
        self._score(steps, steps.learned[scored:])
        self._learned += len(steps.learned)
        return alerts

    def practise(self, steps: Steps, new_classes: list[int], cold: NDArray[np.bool_]) -> list[Alert]:
        """Play history: the members, the ensemble and the threshold learn, and nothing is scored."""
        alerts, slots = [], steps.slots[steps.predicted]
        self._table["versions"][slots] = self.model_version
        for start, end in pairwise(sorted({0, *new_classes, len(steps.slots)})):
            if start in new_classes:
                self._widen(int(steps.labels[start]) + 1)
            tape, failures = self._vote(steps, start, end, int(np.isfinite(steps.labels[start:end]).sum()))
            self.members.combine(tape)
            alerts += failures
        if self._cold:
            cold[:] = steps.predicted < steps.learned.min(initial=len(steps.slots))
            self._cold = not len(steps.learned)
        self._decide_on(slots, cold)
        return alerts

    def _vote(self, steps: Steps, start: int, end: int, lessons: int) -> tuple[Tape, list[Alert]]:
        table, span, early = self._table, slice(start, end), steps.early_before(start, end)
        tape = tape_of(table, steps.slots[span], steps.labels[span])
        return tape, self.members.vote(tape, lessons, steps.first + start, steps.clocks_ms[span], early)

    def _score(self, steps: Steps, lessons: Ints) -> None:
        slots = steps.slots[lessons]
        columns = (self._table[name][slots] for name in ("served", "votes", "decisions"))
        self.scores.update(steps.labels[lessons], *columns)

    def _decide_on(self, slots: Ints, cold: NDArray[np.bool_]) -> None:
        if bounds := self._topology.bounds:
            self._table["served"][slots] = np.clip(self._table["served"][slots], *bounds)
        if self._decider:
            self._decider.decide(slots, cold)
        else:
            self._table["decisions"][slots] = 0

    def _widen(self, width: int) -> None:
        self.members.widen(width)
        if self.retrained:
            self.retrained.widen(self.members.width)

    def _watch(self, steps: Steps, lessons: Ints) -> list[Alert]:
        found, alerts = self.drift.watch(steps, lessons)
        for change, step, alert in found:
            alerts.append(alert)
            if self.budget:
                self.budget.note_drift(change)
            if self.retrained and self._topology.drift.action == "retrain":
                learned = self._learned + int(np.searchsorted(steps.learned, step))
                self.retrained.drift = DriftNotice(alert.time_ms, learned - change.rows_after)
                alerts.append(
                    alert._replace(kind="retrain_requested", message="A drift asks for retraining.")
                )
        return alerts

    def _decide(self, step: int, time_ms: int) -> list[Alert]:
        any_reset, alerts = self.members.reset_failing(step, time_ms)
        alerts += [notice.at(step, time_ms) for notice in self.retrained.decide()] if self.retrained else []
        self._resets += any_reset or self.drift.reset_due
        if ready := self.newcomers.ready(time_ms):
            alerts += [notice.at(step, time_ms) for notice in self.newcomers.seat(ready, self.next_version())]
        self._cold |= self.drift.reset_due
        notices = self.drift.decide(self.model_version, self.next_version)
        return alerts + [notice.at(step, time_ms) for notice in notices]

    def state(self, without: Collection[str]) -> dict[str, Any]:
        return {
            "scalars": {name: getattr(self, name) for name in _SCALARS},
            "members": self.members.state(without),
            "newcomers": self.newcomers.state(),
            "scores": self.scores.state(),
            "retrained": self.retrained and self.retrained.state(),
            "budget": self.budget and self.budget.state(without),
            "threshold": self._decider and self._decider.state(),
            "drift": self.drift.state(without),
        }

    def load(self, state: dict[str, Any], same_river: bool) -> None:
        for name in _SCALARS:
            setattr(self, name, state["scalars"][name])
        self.members.load(state["members"], same_river)
        self.newcomers.load(state["newcomers"])
        self._widen(self.members.width)
        if state["retrained"]:
            self._with_retraining().load(state["retrained"], same_river)
        self.scores.load(state["scores"])
        if self.budget and state["budget"]:
            self.budget.load(state["budget"])
        if self._decider and state["threshold"]:
            self._decider.load(state["threshold"])
        self.drift.load(state["drift"], same_river)
