"""How a new or changed member comes to vote.

It is first rebuilt: taught the latest examples, which reach it as journalled commands. It then answers
rows in shadow, scored and with no weight, and is seated once the ensemble can judge it beside the others.
Where no other member is left to vote, it is seated as soon as it is rebuilt.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.pending.rows import Rows
from tailrace.evaluation.scoreboard import Scoreboard
from tailrace.learners.tape import Tape
from tailrace.models.member import NOT_YET, Member, Standing
from tailrace.models.model_set import ModelSet
from tailrace.models.resampling import Heard
from tailrace.models.vocabulary import hashes_of
from tailrace.records.outputs import Notice
from tailrace.topology import Topology
from tailrace.topology.values import Class, class_name

LABELS_IN_SHADOW = 200
LONGEST_SHADOW_OF_A_SUCCESSOR_MS = 3_600_000
"""The vote has lost the member that it replaces, and labels may be months away."""
ROWS_TO_A_LABEL = 32
"""The delay with which a fresh ensemble is shown the latest scored rows."""


class Newcomers:
    def __init__(
        self, topology: Topology, members: ModelSet, rows: Rows, scores: Scoreboard, classes: Sequence[Class]
    ) -> None:
        self._members, self._rows, self._scores, self._classes = members, rows, scores, classes
        self._regression = topology.task == "regression"
        self.next_offset: int | None = None
        """Of the examples topic, once teaching has begun."""
        self.taught = 0

    @property
    def rebuilding(self) -> list[Member]:
        return [member for member in self._members.members if member.standing.answers_from == NOT_YET]

    @property
    def in_shadow(self) -> list[Member]:
        members = self._members.members
        return [
            member
            for member in members
            if member.standing.answers_from < member.standing.votes_from == NOT_YET
        ]

    @property
    def nobody_votes(self) -> bool:
        return all(member.standing.votes_from == NOT_YET for member in self._members.members)

    def admit(self, names: Sequence[str], successors: Sequence[str]) -> None:
        """Begin to rebuild these members, which are fresh. A successor has taken over another's name."""
        if names:
            self.next_offset, self.taught = None, 0
        for member in self._members.members:
            if member.name in names:
                member.standing = Standing(NOT_YET, NOT_YET, 0 if member.name in successors else NOT_YET)

    def teach(self, examples: dict[str, Any], next_offset: int, last: bool) -> bool:
        """Play examples in the order of their rows' and labels' times. Return whether that was all."""
        self.next_offset = next_offset
        tape, members = self._tape(**examples), self._members
        n_rows = len(tape.numbers)
        self.taught += len(tape.rows) // 2
        votes = np.full((n_rows, len(members.voices) + 1, members.width), np.nan)
        heard = members.resampling.heard(Heard(tape, 0, tape.rows, tape.rows))
        for member in self.rebuilding:
            notes = np.zeros((n_rows, member.player.note_width), np.float32)
            member.player.play(heard.tape, notes, votes, member.voices.start)
        members.resampling.correct(tape, votes)
        if self.nobody_votes:
            deepcopy(members.guard).play(tape, votes)
            self._show_ensemble(tape, votes)
        return last

    def _tape(
        self,
        times_ms: Ints,
        known_ms: Ints,
        numbers: Floats,
        texts: list[list[str | None]],
        labels: list[Any],
    ) -> Tape:
        targets = labels
        if not self._regression:
            codes = {class_name(known): code for code, known in enumerate(self._classes)}
            targets = [codes.get(class_name(label), np.nan) for label in labels]
        categories = np.empty((len(labels), len(texts)), np.int32)
        for j, (vocabulary, values) in enumerate(zip(self._rows.vocabularies.values(), texts, strict=True)):
            categories[:, j] = vocabulary.encode(values)[0]
        tape = _in_order(times_ms, known_ms, np.array(targets, np.float64), numbers, categories)
        return tape._replace(hashes=hashes_of(self._rows.vocabularies, texts, len(labels)))

    def _show_ensemble(self, tape: Tape, votes: Floats) -> None:
        ensemble, (n_rows, n_voices, width) = self._members.ensemble, votes.shape
        notes = np.zeros((n_rows, ensemble.note_width), np.float32)
        ensemble.play(tape, notes, votes, np.empty((n_rows, width)), np.empty((n_rows, n_voices - 1)))

    def finish(self, model_version: int, clock_ms: int) -> list[Notice]:
        notices, at_once = [], self.nobody_votes
        for member in self.rebuilding:
            standing = member.standing
            standing.answers_from, standing.votes_from = model_version, model_version if at_once else NOT_YET
            if standing.seat_after_ms != NOT_YET:
                standing.seat_after_ms = clock_ms + LONGEST_SHADOW_OF_A_SUCCESSOR_MS
            next_step = "It votes from now on" if at_once else "It now answers in shadow"
            message = f"Member {member.name} was rebuilt from {self.taught:,} examples. {next_step}."
            notices.append(Notice("member_rebuilt", message, {"member": member.name, "rows": self.taught}))
        if at_once:
            self._members.ensemble_from = model_version
        return notices

    def ready(self, clock_ms: int) -> list[Member]:
        return [
            member
            for member in self.in_shadow
            if self._scored(member) >= LABELS_IN_SHADOW or clock_ms >= member.standing.seat_after_ms
        ]

    def _scored(self, member: Member) -> int:
        return max(map(self._scores.total.rows, self._members.voices[member.voices]))

    def seat(self, members: list[Member], model_version: int) -> list[Notice]:
        notices = []
        for member in members:
            member.standing.votes_from = model_version
            figures = {"member": member.name, "rows": self._scored(member), "model_version": model_version}
            notices.append(Notice("member_seated", f"Member {member.name} now votes.", figures))
        # With no evidence, a successor keeps the standing of the member that it replaces.
        if any(self._scored(member) >= LABELS_IN_SHADOW for member in members):
            self.renew_ensemble(model_version)
        return notices

    def renew_ensemble(self, model_version: int) -> None:
        """A fresh ensemble learns whom to trust from the latest scored rows."""
        self._members.renew_ensemble(model_version)
        if self.nobody_votes:
            return
        labels, answers, _ = self._scores.latest()
        votes = np.ascontiguousarray(answers[:, 1:])
        for member in self._members.members:
            if member.standing.votes_from == NOT_YET:
                votes[:, member.voices] = np.nan
        if len(labels) and votes.shape[2] == self._members.width:
            order, nothing = np.arange(len(labels)), np.empty((len(labels), 0))
            tape = _in_order(order, order + ROWS_TO_A_LABEL, labels, nothing, nothing.astype(np.int32))
            self._show_ensemble(tape, votes)

    def state(self) -> tuple[int | None, int]:
        return self.next_offset, self.taught

    def load(self, state: Sequence[Any]) -> None:
        self.next_offset, self.taught = state


def _in_order(times: Ints, known: Ints, labels: Floats, numbers: Floats, categories: Any) -> Tape:
    rows = np.flatnonzero(~np.isnan(labels))
    order = np.argsort(np.concatenate([times[rows], np.maximum(known, times)[rows]]), kind="stable")
    steps = np.concatenate([np.full(len(rows), np.nan), labels[rows]])
    return Tape(np.tile(rows, 2)[order], steps[order], np.ascontiguousarray(numbers), categories)
