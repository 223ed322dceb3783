"""The members and their ensemble, apart from the partition: saved, tried on rows, and put in its service."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any

import numpy as np

from tailrace.compiled import Floats
from tailrace.learners.tape import Player, Tape
from tailrace.models.adapters.river import unloadable
from tailrace.models.member import NOT_YET, Member
from tailrace.models.model_set import ModelSet
from tailrace.models.resampling import Heard
from tailrace.topology import Topology

Saved = dict[str, Any]
"""Plain state: the `width`, the `players` by name, and the `ensemble` with the `kind` that can load it."""


def _seated(members: ModelSet) -> list[Member]:
    return [m for m in members.members if m.standing.votes_from != NOT_YET and m.name not in members.lost]


def _kind(topology: Topology, members: ModelSet) -> str:
    return topology.model_dump_json(include={"ensemble", "model_per"}) + " ".join(members.voices)


def save(topology: Topology, members: ModelSet) -> Saved | None:
    """None if a member cannot be saved, which a snapshot will report."""
    with unloadable(lambda _: None):
        players = {member.name: member.player.state() for member in _seated(members)}
        saved = {"players": players, "ensemble": members.ensemble.state()}
        return deepcopy(saved) | {"width": members.width, "kind": _kind(topology, members)}
    return None


class Cast:
    """Fresh, or from what was saved. A member that is newer than that, or cannot load it, has no part."""

    def __init__(self, topology: Topology, members: ModelSet, saved: Mapping[str, Any] | None) -> None:
        self._members, self._saved = members, deepcopy(saved)
        self._resampling = copy(members.resampling)
        self.players: dict[str, Player] = {}
        for member in _seated(members):
            if self._saved is None or member.name in self._saved["players"]:
                with unloadable(lambda _: None):
                    state = self._saved and self._saved["players"][member.name]
                    self.players[member.name] = self._revived(member.make(), state)
        self._has_own_ensemble = self._saved is None or self._saved["kind"] == _kind(topology, members)
        state = self._saved["ensemble"] if self._saved and self._has_own_ensemble else None
        self._ensemble = self._revived(members.make_ensemble(), state)

    def _revived(self, part: Any, state: Mapping[str, Any] | None) -> Any:
        width = self._members.layout.first_width
        if self._saved and state is not None:
            if self._saved["width"] > width:
                part.widen(width := self._saved["width"])
            part.load(state)
        if self._members.width > width:
            part.widen(self._members.width)
        return part

    def answer(self, lessons: Tape) -> Floats:
        """Predict the rows of these lessons, and learn nothing."""
        return self._play(lessons._replace(labels=np.full(len(lessons.rows), np.nan)))[lessons.rows]

    def learn(self, lessons: Tape) -> None:
        steps = np.column_stack([np.full(len(lessons.rows), np.nan), lessons.labels]).ravel()
        self._play(lessons._replace(rows=lessons.rows.repeat(2), labels=steps))

    def _play(self, tape: Tape) -> Floats:
        members, n_rows = self._members, len(tape.numbers)
        votes = np.full((n_rows, len(members.voices) + 1, members.width), np.nan)
        heard = self._resampling.heard(Heard(tape, 0, tape.rows, tape.rows)).tape
        for member in members.members:
            if player := self.players.get(member.name):
                player.play(
                    heard, np.zeros((n_rows, player.note_width), np.float32), votes, member.voices.start
                )
        self._resampling.correct(tape, votes)
        deepcopy(members.guard).play(tape, votes)
        served, weights = np.empty((n_rows, members.width)), np.empty((n_rows, len(members.voices)))
        self._ensemble.play(
            tape, np.zeros((n_rows, self._ensemble.note_width), np.float32), votes, served, weights
        )
        return served

    def take_over(self) -> None:
        self._members.replace(self.players, self._ensemble if self._has_own_ensemble else None)
