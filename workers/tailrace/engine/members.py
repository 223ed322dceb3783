"""The members of the vote. One that fails abstains, and one that keeps failing starts afresh."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.imported import ImportedPlayer
from tailrace.engine.models import DEFAULT_MODELS, build_model, construct, locate
from tailrace.engine.screen import Screen
from tailrace.engine.sizes import bytes_in
from tailrace.engine.table import Table
from tailrace.engine.vocabulary import Vocabulary
from tailrace.learners.registry import ENSEMBLES, default_ensemble
from tailrace.learners.tape import Ensemble, Layout, Player, Tape
from tailrace.records.outputs import Alert
from tailrace.topology import Topology
from tailrace.topology.values import Class

FEWEST_FAILURES_TO_RESET = 16
STEPS_PER_ALERT = 10_000


@dataclass(slots=True)
class Health:
    failures: int = 0
    """Steps at which the member has failed, ever."""
    failed_predictions: int = 0
    """This and the next count from the last decision point."""
    failed_lessons: int = 0
    next_failure_alert: int = 0
    next_reset_alert: int = 0


@dataclass(slots=True)
class Member:
    name: str
    make: Callable[[], Player]
    player: Player
    voices: slice
    health: Health
    seconds: float = 0.0
    """CPU time that it has taken in this process. No decision rests on it."""
    size_bytes: int = 0
    """Of its state, when that was last saved or loaded."""

    def state(self) -> dict[str, Any]:
        player = self.player.state()
        self.size_bytes = bytes_in(player)
        return {"player": player, "health": asdict(self.health)}


class Members:
    def __init__(
        self,
        topology: Topology,
        table: Table,
        vocabularies: Mapping[str, Vocabulary],
        classes: Sequence[Class],
    ) -> None:
        features = topology.features
        self._topology, self._table = topology, table
        self._layout = Layout(
            topology.task, len(features.numbers), len(vocabularies), features.max_categories
        )
        self.width = self._layout.first_width
        self._screen = Screen(self._layout)
        self._predictions = self._lessons = 0

        self.members: list[Member] = []
        self.voices: list[str] = []
        self._naive: list[str] = []
        for name, steps in (topology.models or DEFAULT_MODELS).items():

            def make(name: str = name, steps: Any = steps) -> Any:
                model = build_model(topology, f"models.{name}", steps)
                if hasattr(type(model), "player"):
                    return construct(f"models.{name}", model.player, self._layout)
                one_hot = all(step.categories == "one_hot" for step in steps)
                return ImportedPlayer(model, topology, vocabularies, classes, one_hot)

            self._add(name, make)
        self.any_imported = any(isinstance(member.player, ImportedPlayer) for member in self.members)
        self._ensemble = self._make_ensemble()
        self._shape_columns()

    def _add(self, name: str, make: Callable[[], Player]) -> None:
        player, first = make(), len(self.voices)
        full_names = {voice: f"{name}.{voice}" if voice else name for voice in player.voices}
        self.voices += full_names.values()
        self._naive += [full_names[voice] for voice in getattr(player, "naive_voices", ())]
        self.members.append(Member(name, make, player, slice(first, len(self.voices)), Health()))

    def _make_ensemble(self) -> Ensemble:
        chosen = self._topology.ensemble
        has_portfolio = len(self.voices) > len(self.members)
        use = chosen.use if chosen else default_ensemble(self._layout.task, has_portfolio)
        settings = {"naive": tuple(self._naive), **(chosen.settings if chosen else {})}
        factory = locate("ensemble", use, ENSEMBLES)
        ensemble: Ensemble = construct(
            f"ensemble: {use}", factory, self._layout, tuple(self.voices), **settings
        )
        return ensemble

    def _shape_columns(self) -> None:
        table = self._table
        table.shape("votes", np.float64, len(self.voices) + 1, self.width)
        table.shape("served", np.float64, self.width)
        table.shape("weights", np.float64, len(self.voices))
        table.shape("notes", np.float32, self._ensemble.note_width)
        for member in self.members:
            table.shape(f"notes.{member.name}", np.float32, member.player.note_width)

    def widen(self, width: int) -> None:
        if width > self.width:
            self.width = width
            for member in self.members:
                member.player.widen(width)
            self._ensemble.widen(width)
            self._screen.widen(width)
            self._shape_columns()
            # A vote that abstained has no opinion on the new class either.
            votes = self._table["votes"]
            votes[np.isnan(votes[:, :, 0])] = np.nan

    def vote(self, tape: Tape, lessons: int, first_step: int, times_ms: Ints) -> list[Alert]:
        """Have each member play the tape. `lessons` is how many of its steps learn."""
        votes = self._table["votes"]
        for member in self.members:
            began = time.thread_time()
            member.player.play(tape, self._table[f"notes.{member.name}"], votes, member.voices.start)
            member.seconds += time.thread_time() - began
        failed = self._screen.play(tape, votes)
        self._lessons += lessons
        self._predictions += len(tape.rows) - lessons

        alerts = []
        for member in self.members:
            errors = member.player.errors if isinstance(member.player, ImportedPlayer) else {}
            if failed is not None or errors:
                by_voice = np.zeros((len(tape.rows), 1), bool) if failed is None else failed[:, member.voices]
                alerts += self._count_failures(member, tape, by_voice, errors, first_step, times_ms)
        return alerts

    def _count_failures(
        self,
        member: Member,
        tape: Tape,
        by_voice: Any,
        errors: dict[int, str],
        first_step: int,
        times_ms: Ints,
    ) -> list[Alert]:
        health, alerts = member.health, []
        for step in sorted({*np.flatnonzero(by_voice.any(axis=1)).tolist(), *errors}):
            predicting = bool(np.isnan(tape.labels[step]))
            health.failures += 1
            health.failed_predictions += bool(by_voice[step].all())
            health.failed_lessons += not predicting
            if first_step + step >= health.next_failure_alert:
                health.next_failure_alert = first_step + step + STEPS_PER_ALERT
                effect = "to predict a row, and abstains on it" if predicting else "to learn a row"
                cause = errors.get(step, "the answer is not finite, or lies far outside the labels seen")
                figures = {"member": member.name, "error": cause, "failures": health.failures}
                message = f"Member {member.name} failed {effect}."
                alerts.append(
                    Alert(first_step + step + 1, "model_failed", int(times_ms[step]), message, figures)
                )
        return alerts

    def combine(self, tape: Tape) -> None:
        table = self._table
        self._ensemble.play(tape, table["notes"], table["votes"], table["served"], table["weights"])

    def reset_failing(self, step: int, time_ms: int) -> tuple[bool, list[Alert]]:
        """At a decision point, restart the members that failed at half their predictions or lessons."""
        any_reset, alerts = False, []
        for member in self.members:
            health = member.health
            records = ((health.failed_predictions, self._predictions), (health.failed_lessons, self._lessons))
            if any(failed >= max(FEWEST_FAILURES_TO_RESET, among / 2) for failed, among in records):
                self._restart(member)
                any_reset = True
                if step >= health.next_reset_alert:
                    health.next_reset_alert = step + STEPS_PER_ALERT
                    message = f"Member {member.name} kept failing, and starts afresh."
                    figures = {"member": member.name, "failures": health.failures}
                    alerts.append(Alert(step, "model_reset", time_ms, message, figures))
            health.failed_predictions = health.failed_lessons = 0
        self._predictions = self._lessons = 0
        return any_reset, alerts

    def reset_all(self) -> None:
        for member in self.members:
            self._restart(member)
        self._ensemble = self._make_ensemble()
        if self.width > self._layout.first_width:
            self._ensemble.widen(self.width)

    def _restart(self, member: Member) -> None:
        member.player = member.make()
        if self.width > self._layout.first_width:
            member.player.widen(self.width)

    def overwrite(self, column: str, places: Ints, answers: Floats) -> None:
        self._table[column][places] = answers[..., : self.width]

    def state(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "since_decision": (self._predictions, self._lessons),
            "screen": self._screen.state(),
            "ensemble": self._ensemble.state(),
            "members": {member.name: member.state() for member in self.members},
        }

    def load(self, state: dict[str, Any]) -> None:
        self.widen(state["width"])
        self._predictions, self._lessons = state["since_decision"]
        self._screen.load(state["screen"])
        self._ensemble.load(state["ensemble"])
        for member in self.members:
            member.player.load(state["members"][member.name]["player"])
            member.size_bytes = bytes_in(state["members"][member.name]["player"])
            member.health = Health(**state["members"][member.name]["health"])
