"""The members of the vote. One that fails abstains, and one that keeps failing starts afresh."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Ints
from tailrace.learners.ensembles import Holdout
from tailrace.learners.per_segment import first_part
from tailrace.learners.tape import Ensemble, Player, Tape
from tailrace.models.adapters.frozen import FrozenPlayer
from tailrace.models.adapters.river import ImportedPlayer, unloadable
from tailrace.models.building import DEFAULT_MODELS
from tailrace.models.columns import layout_of
from tailrace.models.factory import ModelFactory
from tailrace.models.guard import OutputGuard
from tailrace.models.holdout import Errors, Reserve
from tailrace.models.member import NOT_YET, Absent, Health, Member, Standing
from tailrace.models.resampling import Heard, Resampling
from tailrace.models.sizes import bytes_in
from tailrace.models.table import Table
from tailrace.models.vocabulary import Vocabulary
from tailrace.records.outputs import Alert
from tailrace.topology import Topology
from tailrace.topology.values import Class

FEWEST_FAILURES_TO_RESET = 16
STEPS_PER_ALERT = 10_000


class ModelSet:
    def __init__(
        self,
        topology: Topology,
        table: Table,
        vocabularies: Mapping[str, Vocabulary],
        classes: Sequence[Class],
        stored: bool = False,
    ) -> None:
        """A `stored` topology is one from the journal, whose members' code may be gone."""
        self._table, self.layout = table, layout_of(topology.task, topology.features)
        self._factory = ModelFactory(topology, self.layout, vocabularies, classes)
        self.width = self.layout.first_width
        self.guard = OutputGuard(self.layout)
        self.resampling = Resampling(topology.labels, topology.seed)
        self._predictions = self._lessons = self.ensemble_from = 0
        self.lost: dict[str, str] = {}
        """Members that could not be built or loaded, and why."""

        self.members: list[Member] = []
        self.voices: list[str] = []
        self._naive: list[str] = []
        for name, steps in (topology.models or DEFAULT_MODELS).items():
            self._add(name, partial(self._factory.player, name, steps), stored)
        players = [first_part(member.player) for member in self.members]
        self.any_imported = any(isinstance(p, Absent) or p.may_raise for p in players)
        self.ensemble = self.make_ensemble()
        rule = first_part(self.ensemble)
        self._reserve = Reserve(topology, self.layout, rule.window) if isinstance(rule, Holdout) else None
        self._shape_columns()

    def _add(self, name: str, make: Callable[[], Player], stored: bool) -> None:
        player: Player = Absent()
        with unloadable(partial(self.lost.__setitem__, name)) if stored else nullcontext():
            player = make()
        first = len(self.voices)
        full_names = {voice: f"{name}.{voice}" if voice else name for voice in player.voices}
        self.voices += full_names.values()
        if isinstance(first_part(player), FrozenPlayer):
            self.resampling.spared.append(first)
        self._naive += [full_names[voice] for voice in getattr(player, "naive_voices", ())]
        self.members.append(Member(name, make, player, slice(first, len(self.voices)), Health()))

    def make_ensemble(self) -> Ensemble:
        return self._factory.ensemble(self.voices, self._naive, len(self.voices) > len(self.members))

    def _shape_columns(self) -> None:
        table = self._table
        table.shape("votes", np.float64, len(self.voices) + 1, self.width)
        table.shape("served", np.float64, self.width)
        table.shape("weights", np.float64, len(self.voices))
        table.shape("notes", np.float32, self.ensemble.note_width)
        for member in self.members:
            table.shape(f"notes.{member.name}", np.float32, member.player.note_width)

    def widen(self, width: int) -> None:
        if width > self.width:
            self.width = width
            for member in self.members:
                member.player.widen(width)
            self.ensemble.widen(width)
            self.guard.widen(width)
            self._shape_columns()
            # A vote that abstained has no opinion on the new class either.
            votes = self._table["votes"]
            votes[np.isnan(votes[:, :, 0])] = np.nan

    def vote(
        self, tape: Tape, lessons: int, first_step: int, times_ms: Ints, early: NDArray[Any] | None = None
    ) -> list[Alert]:
        """Have each member play the tape. `lessons` is how many of its steps learn. `early` is a `Plan`'s."""
        votes, numbers = self._table["votes"], range(first_step, first_step + len(tape.rows))
        heard = self.resampling.heard(Heard(tape, lessons, numbers, times_ms), early)
        if self._reserve and isinstance(self.ensemble, Holdout):
            raised = self._reserve.conduct(
                self.ensemble, self.members, heard.tape, self.width, self._play_all
            )
        else:
            raised = self._play_all(heard.tape)
        self.resampling.correct(tape, votes)
        failed = self.guard.play(tape, votes)
        self._lessons += heard.lessons
        self._predictions += len(tape.rows) - lessons

        alerts = []
        for member, errors in zip(self.members, raised, strict=True):
            if failed is not None or errors:
                by_voice = np.zeros((len(tape.rows), 1), bool) if failed is None else failed[:, member.voices]
                alerts += self._count_failures(member, heard, heard.spread(by_voice, tape), errors)
        return alerts

    def _play_all(self, tape: Tape) -> list[Errors]:
        return [self._play_unshed(member, tape) for member in self.members]

    def _play_unshed(self, member: Member, tape: Tape) -> Errors:
        began, steps = time.thread_time(), None
        if member.shed is not None and len(member.shed):
            steps = np.flatnonzero(np.isnan(tape.labels) | ~np.isin(tape.rows, member.shed))
            member.health.further_lessons -= len(tape.rows) - len(steps)
            tape = tape._replace(rows=tape.rows[steps], labels=tape.labels[steps])
        self._play(member, tape)
        member.seconds += time.thread_time() - began
        errors: Errors = getattr(member.player, "errors", {}) if member.answers else {}
        return errors if steps is None else {int(steps[step]): error for step, error in errors.items()}

    def _play(self, member: Member, tape: Tape) -> None:
        notes, votes = self._table[f"notes.{member.name}"], self._table["votes"]
        player, since = member.player, member.standing.answers_from
        if since == NOT_YET:
            Absent(player.voices).play(tape, notes, votes, member.voices.start)
            return
        tape, unseen = self._with_rehearsals(tape, since if player.note_width else 0)
        player.play(tape, notes, votes, member.voices.start)
        if len(unseen):
            votes[unseen, member.voices] = np.nan

    def _with_rehearsals(self, tape: Tape, since: int) -> tuple[Tape, Ints]:
        """A row from before a player's time has no notes of it, so it is predicted just before its label."""
        if not since:
            return tape, tape.rows[:0]
        unseen = self._table["versions"][tape.rows] < since
        at = np.flatnonzero(unseen)
        rows, labels = np.insert(tape.rows, at, tape.rows[at]), np.insert(tape.labels, at, np.nan)
        return tape._replace(rows=rows, labels=labels), tape.rows[at]

    def _count_failures(
        self, member: Member, heard: Heard, by_voice: Any, errors: dict[int, str]
    ) -> list[Alert]:
        health, alerts = member.health, []
        for step in sorted({*np.flatnonzero(by_voice.any(axis=1)).tolist(), *errors}):
            predicting, number = bool(np.isnan(heard.tape.labels[step])), int(heard.numbers[step])
            health.failures += 1
            health.failed_predictions += bool(by_voice[step].all())
            health.failed_lessons += not predicting
            if number >= health.next_failure_alert:
                health.next_failure_alert = number + STEPS_PER_ALERT
                effect = "to predict a row, and abstains on it" if predicting else "to learn a row"
                cause = errors.get(step, "the answer is not finite, or lies far outside the labels seen")
                figures = {"member": member.name, "error": cause, "failures": health.failures}
                message = f"Member {member.name} failed {effect}."
                alerts.append(Alert(number + 1, "model_failed", int(heard.clocks_ms[step]), message, figures))
        return alerts

    def combine(self, tape: Tape) -> None:
        table = self._table
        votes, served, weights = table["votes"], table["served"], table["weights"]
        newer = [member for member in self.members if member.standing.votes_from]
        if not newer and not self.ensemble_from:
            self.ensemble.play(tape, table["notes"], votes, served, weights)
            return
        rows, versions = tape.rows, table["versions"][tape.rows]
        tape, unseen = self._with_rehearsals(tape, self.ensemble_from if self.ensemble.note_width else 0)
        given, said = votes[rows], (served[unseen], weights[unseen])
        for member in newer:
            votes[rows[versions < member.standing.votes_from], member.voices] = np.nan
        self.ensemble.play(tape, table["notes"], votes, served, weights)
        votes[rows], (served[unseen], weights[unseen]) = given, said

    def reset_failing(self, step: int, time_ms: int) -> tuple[bool, list[Alert]]:
        """At a decision point, restart the members that failed at half their predictions or lessons."""
        any_reset, alerts = False, []
        for member in self.members:
            health = member.health
            lessons = self._lessons + health.further_lessons
            records = ((health.failed_predictions, self._predictions), (health.failed_lessons, lessons))
            if failing := any(failed >= max(FEWEST_FAILURES_TO_RESET, of / 2) for failed, of in records):
                self._restart(member)
                any_reset = True
                if step >= health.next_reset_alert:
                    health.next_reset_alert = step + STEPS_PER_ALERT
                    message = f"Member {member.name} kept failing, and starts afresh."
                    figures = {"member": member.name, "failures": health.failures}
                    alerts.append(Alert(step, "model_reset", time_ms, message, figures))
            # A budget may leave too few lessons to judge by. They then count at the next point too.
            too_few = lessons != self._lessons and lessons < 2 * FEWEST_FAILURES_TO_RESET and not failing
            health.failed_lessons, health.further_lessons = too_few * health.failed_lessons, too_few * lessons
            health.failed_predictions = 0
        self._predictions = self._lessons = 0
        return any_reset, alerts

    def reset_all(self) -> None:
        for member in self.members:
            self._restart(member)
        self._restart_ensemble()

    def replace(self, players: Mapping[str, Player], ensemble: Ensemble | None) -> None:
        """Put others in their place, which may have learned the rows that were held out."""
        for member in self.members:
            member.player = players.get(member.name, member.player)
        self.ensemble = ensemble or self.ensemble
        if self._reserve:
            self._reserve.rows.clear()

    def renew_ensemble(self, model_version: int) -> None:
        """Start it afresh, for rows of this version on."""
        self._restart_ensemble()
        self.ensemble_from = model_version

    def _restart_ensemble(self) -> None:
        self.ensemble = self.make_ensemble()
        if self.width > self.layout.first_width:
            self.ensemble.widen(self.width)

    def _restart(self, member: Member) -> None:
        if member.name in self.lost or member.standing.answers_from == NOT_YET:
            return
        member.player = member.make()
        if self.width > self.layout.first_width:
            member.player.widen(self.width)

    def overwrite(self, column: str, slots: Ints, answers: Floats) -> None:
        self._table[column][slots] = answers[..., : self.width]

    def state(self, without: Collection[str] = ()) -> dict[str, Any]:
        return {
            "width": self.width,
            "since_decision": (self._predictions, self._lessons),
            "screen": self.guard.state(),
            "draws": self.resampling.draws,
            "ensemble": self.ensemble.state(),
            "ensemble_from": self.ensemble_from,
            "reserve": self._reserve and self._reserve.state(),
            "members": {member.name: member.state() for member in self.members if member.name not in without},
        }

    def load(self, state: dict[str, Any], same_river: bool = True) -> None:
        """What the state lacks stays fresh. A member that cannot take up its state is `lost`."""
        self.widen(state["width"])
        self._predictions, self._lessons = state["since_decision"]
        self.guard.load(state["screen"])
        self.resampling.draws = state.get("draws", 0)  # Retrained models are stored without a format.
        self.ensemble_from = state["ensemble_from"]
        if state["ensemble"] is not None:
            self.ensemble.load(state["ensemble"])
            # A member that is missing will be rebuilt from the examples, which hold the reserved rows too.
            if self._reserve and all(member.name in state["members"] for member in self.members):
                self._reserve.load(state["reserve"])
        for member in self.members:
            if (own := state["members"].get(member.name)) is None:
                continue
            member.health, member.standing = Health(**own["health"]), Standing(**own["standing"])
            member.size_bytes = bytes_in(own["player"])
            with unloadable(partial(self.lost.setdefault, member.name)):
                # Such a pickle may well load, and then fail on use or answer wrongly.
                if isinstance(first_part(member.player), ImportedPlayer) and not same_river:
                    raise ValueError("it was saved under another version of River")
                member.player.load(own["player"])
            if member.name in self.lost:
                member.player = Absent(member.player.voices)
