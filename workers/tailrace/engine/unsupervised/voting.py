"""The vote of the tasks that learn without labels. Each row is answered, and then learned at once.

Labels are only scored. The members' tapes are made from the rows alone, so no label can reach a model,
nor move a point at which a failing one is reset.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.pending.rows import Rows
from tailrace.engine.run import Made, Steps
from tailrace.engine.stages.backfill import Newcomers
from tailrace.engine.stages.clusters import Publisher
from tailrace.engine.stages.retraining.reports import Command
from tailrace.engine.voting import STEPS_PER_DECISION, Voting
from tailrace.learners.tape import Tape
from tailrace.models.table import Table
from tailrace.records.outputs import Alert, Answers, Documents, Notice
from tailrace.topology import Topology
from tailrace.topology.values import Class

ROWS_PER_DECISION = 4 * STEPS_PER_DECISION


class _SeatedAtOnce(Newcomers):
    """A new member learns from the rows that follow, and has no trial, since that would rest on labels."""

    def admit(self, names: Sequence[str], successors: Sequence[str]) -> None:
        """It abstains until it has seen enough."""

    def renew_ensemble(self, model_version: int) -> None:
        """There is none to teach."""


class UnsupervisedVoting(Voting):
    """The first member answers. Two detectors' scores, or two clusterers' numbers, cannot be averaged."""

    def __init__(
        self, topology: Topology, table: Table, rows: Rows, classes: Sequence[Class], stored: bool
    ) -> None:
        super().__init__(topology, table, rows, classes, stored)
        self.newcomers = _SeatedAtOnce(topology, self.members, rows, self.scores, classes)
        self.publisher = Publisher(topology, self.members, rows)

    @property
    def control_offset(self) -> int:
        return self.publisher.next_offset

    def compile(self) -> None:
        nothing = np.empty(0, np.int64)
        self.members.vote(self._tape(nothing), 0, 0, nothing)

    def obey(self, commands: Sequence[Command], clock_ms: int) -> list[Notice]:
        return [notice for command in commands for notice in self.publisher.obey(command, clock_ms)]

    def take_documents(self) -> dict[str, Documents]:
        return self.publisher.take()

    def play(
        self, steps: Steps, new_classes: list[int], made: Made, served_before: Answers | None
    ) -> list[Alert]:
        slots, clocks_ms = steps.slots[steps.predicted], steps.clocks_ms[steps.predicted]
        due = self.publisher.due(clocks_ms)
        decisions = range(-self._learned % ROWS_PER_DECISION, len(slots), ROWS_PER_DECISION)
        alerts = []
        for start, end in pairwise(sorted({0, *due, *decisions, len(slots)})):
            if start in due:
                self.publisher.publish(int(clocks_ms[start]))
            after = steps.first + 1 + steps.predicted[start:end]
            alerts += self._answer(slots[start:end], after, clocks_ms[start:end])
            if self._learned % ROWS_PER_DECISION == 0:
                any_reset, resets = self.members.reset_failing(2 * self._learned, int(clocks_ms[end - 1]))
                alerts += [alert._replace(step=int(after[-1])) for alert in resets]
                self._resets += any_reset

        table = self._table
        if served_before:
            self.members.overwrite("votes", slots, served_before.votes)
        table["served"][slots] = table["votes"][slots, 0]
        made.cold[:] = np.isnan(table["served"][slots, 0])
        table["weights"][slots] = 0
        table["weights"][slots, 0] = ~made.cold
        self._decide_on(slots, made.cold)
        if len(steps.learned):
            self._score(steps, steps.learned)
        return alerts

    def _answer(self, slots: Ints, after: Ints, clocks_ms: Ints) -> list[Alert]:
        """The members count two steps to a row. `after` is the partition's own count after each row."""
        first = 2 * self._learned
        self._table["versions"][slots] = self.model_version
        alerts = self.members.vote(self._tape(slots), len(slots), first, np.repeat(clocks_ms, 2))
        self._learned += len(slots)
        return [alert._replace(step=int(after[(alert.step - 1 - first) // 2])) for alert in alerts]

    def _tape(self, slots: Ints) -> Tape:
        tape = Tape.unlabelled(slots, self._table["numbers"], self._table["categories"])
        return tape._replace(hashes=self._table["hashes"])

    def state(self, without: Collection[str]) -> dict[str, Any]:
        return super().state(without) | {"publisher": self.publisher.state()}

    def load(self, state: dict[str, Any], same_river: bool) -> None:
        super().load(state, same_river)
        self.publisher.load(state["publisher"])
