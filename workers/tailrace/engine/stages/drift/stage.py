"""Watches the served loss, and does what `drift.action` says when it rises."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from tailrace.compiled import Ints
from tailrace.engine.run import Steps
from tailrace.engine.stages.drift.detector import Change, DriftWatch
from tailrace.engine.stages.drift.recall import Recall
from tailrace.evaluation.scores import losses
from tailrace.models.adapters.river import unloadable
from tailrace.models.model_set import ModelSet
from tailrace.models.table import Table
from tailrace.records.outputs import Alert, Notice
from tailrace.topology import Topology

DRIFT = "(drift)"


class Found(NamedTuple):
    change: Change
    step: int
    """Of the run: the lesson at which it was noticed."""
    alert: Alert


class DriftActions:
    def __init__(self, topology: Topology, table: Table, members: ModelSet, stored: bool) -> None:
        self._settings, self._table, self._members = topology.drift, table, members
        self._regression = topology.task == "regression"
        self._watch: DriftWatch | None = None
        self.lost: dict[str, str] = {}
        if topology.drift.use != "off":
            with unloadable(partial(self.lost.setdefault, DRIFT)) if stored else nullcontext():
                self._watch = DriftWatch(topology.drift, not self._regression, topology.seed)
        self.recall = Recall(topology, members) if topology.drift.action == "recall" else None
        self.reset_due, self._from_version = False, 1

    def compile(self) -> None:
        if self._watch:
            self._watch.check()

    def watch(self, steps: Steps, lessons: Ints) -> tuple[list[Found], list[Alert]]:
        """Return the drifts, and the alerts of a detector that failed."""
        if not (self._watch and len(lessons)):
            return [], []
        all_lessons = lessons
        if self._from_version > 1:
            # What the models said before a reset is no evidence on the new ones.
            lessons = lessons[self._table["versions"][steps.slots[lessons]] >= self._from_version]

        def at(position: int, notice: Notice) -> Alert:
            step = int(lessons[position])
            return notice.at(steps.first + step + 1, int(steps.clocks_ms[step]))

        found, served = [], self._table["served"]
        served_losses = losses(steps.labels[lessons], steps.slots[lessons], served, self._regression)
        for change in self._watch.update(served_losses.tolist()):
            self.reset_due |= self._settings.action == "reset"
            if self.recall:
                self.recall.drifted(change, int((all_lessons > lessons[change.position]).sum()))
            alert = at(change.position, change.notice(self._settings, self._regression))
            found.append(Found(change, int(lessons[change.position]), alert))
        return found, [at(*failure) for failure in self._watch.failures]

    def decide(self, model_version: int, next_version: Callable[[], int]) -> list[Notice]:
        """At a decision point. If a reset is due, `model_version` already counts it."""
        if self._watch and self.reset_due:
            self._members.reset_all()
            self._watch.restart()
            self.reset_due, self._from_version = False, model_version
            figures = {"model_version": model_version}
            return [Notice("model_reset", "All members start afresh after a drift.", figures)]
        if self._watch and self.recall and (recalled := self.recall.decide()):
            if recalled.replaced:
                self._watch.restart()
                self._from_version = next_version()
            return [recalled.notice]
        return []

    def state(self, without: Collection[str]) -> dict[str, Any]:
        return {
            "scalars": (self.reset_due, self._from_version),
            "recall": self.recall and self.recall.state(without),
            "detector": self._watch.state() if self._watch and DRIFT not in without else None,
        }

    def load(self, state: dict[str, Any], same_river: bool) -> None:
        self.reset_due, self._from_version = state["scalars"]
        if self.recall and state["recall"]:
            self.recall.load(state["recall"])
        if self._watch and state["detector"]:
            with unloadable(partial(self.lost.setdefault, DRIFT)):
                if not same_river:
                    raise ValueError("it was saved under another version of River")
                self._watch.load(state["detector"])
