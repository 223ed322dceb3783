"""What the trainer adds to a partition's vote: the errors that all partitions share, and retrained models.

Retrained models take a seat after the online members have voted, and the shared errors correct the
result. Each is first tried in shadow, and votes only
when a command says that it has proved better. A partition withdraws one by itself if it does harm, so
that a trainer which is down cannot leave a stale model serving.
"""

from collections.abc import Sequence
from typing import Any, get_args

import msgspec
import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.pending.rows import Rows
from tailrace.engine.stages.retraining.contest import Seat, Version
from tailrace.engine.stages.retraining.evidence import LONGEST_WAIT, SERVING, SHADOW, add_up
from tailrace.engine.stages.retraining.reports import Command, DriftNotice, Report, SeatName
from tailrace.learners.failures import described
from tailrace.models.adapters.river import unloadable
from tailrace.models.retrained.base import Loaded
from tailrace.models.table import Table
from tailrace.records.outputs import Notice, Seats
from tailrace.topology.retraining import Retrain
from tailrace.topology.values import Class, class_name

HARM_TO_WITHDRAW = 30.0
"""In log wealth. The trainer, which sees all partitions, acts sooner."""
FAILURES_TO_WITHDRAW = 16


class Retrained:
    def __init__(
        self, settings: Retrain, task: str, table: Table, rows: Rows, classes: Sequence[Class]
    ) -> None:
        self._table, self._rows, self._classes, self._regression = table, rows, classes, task == "regression"
        self._shared = Seat("shared_errors", table, self._regression, keep=1)
        self._models = Seat("retrained", table, self._regression, settings.keep)
        self._seats = {seat.name: seat for seat in (self._shared, self._models)}
        table.shape("predicted_at", np.int64)
        self._habits = np.zeros(3)
        self._loaded: dict[int, Loaded] = {}
        self._chunks: tuple[int, list[bytes]] = (0, [])
        self._shift: dict[str, float] = {}
        self._totals = np.zeros((2, 0))
        self.drift: DriftNotice | None = None
        self.next_offset = 0
        self.lost = False
        """Whether a version could not be loaded."""
        self.changes = 0
        """How often what votes has changed."""

    def widen(self, width: int) -> None:
        self._totals = np.pad(self._totals, [(0, 0), (0, width - self._totals.shape[1])])
        for seat in self._seats.values():
            seat.widen(width)

    def obey(self, command: Command) -> list[Notice]:
        if command.offset >= 0:
            self.next_offset = command.offset + 1
        seat, notices = self._seats[command.seat], []
        if command.action == "shadow" and seat.shadow and command.version > seat.latest:
            notices.append(
                self._retire(seat, seat.shadow.number, {"reason": "a newer version takes its place"})
            )
        return list(filter(None, [*notices, self._obey(command)]))

    def withdrawals(self, reason: str) -> list[Command]:
        """What leaves the online members to serve alone."""
        return [
            Command("retire", version.number, seat.name, {"reason": reason})
            for seat in self._seats.values()
            for version in (seat.shadow, *seat.promoted)
            if version
        ]

    def _obey(self, command: Command) -> Notice | None:
        seat, number, figures = self._seats[command.seat], command.version, command.figures
        match command.action:
            case "shift":
                self._shift = figures
            case "refused":
                return Notice("command_refused", "A record on the control topic was ignored.", figures)
            case "chunk" if number > seat.latest:
                if self._chunks[0] != number or figures["index"] == 0:
                    self._chunks = (number, [])
                self._chunks[1].append(command.data)
            case "shadow" if number > seat.latest:
                return self._start_trial(seat, number, figures)
            case "promote" if seat.promote(number, figures["weight"]):
                self.changes += 1
                self._forget_unused()
                if seat is self._shared:
                    return Notice(
                        "sharing_started", "The recent errors of all partitions now correct each.", figures
                    )
                message = f"Version {number} now has {figures['weight']:.0%} of the vote."
                return Notice("promoted", message, {"version": number, **figures})
            case "retire":
                return self._retire(seat, number, figures)
        return None

    def _start_trial(self, seat: Seat, number: int, figures: dict[str, Any]) -> Notice | None:
        if seat is self._shared:
            seat.start_trial(Version(number))
            return None
        (sent, chunks), self._chunks = self._chunks, (0, [])
        try:
            if (sent, len(chunks)) != (number, figures["chunks"]):
                raise ValueError("some of its parts did not arrive")
            self._loaded[number] = Loaded.of(b"".join(chunks))
        except Exception as error:
            seat.latest = number
            seat.retire(number)
            cause = {"version": number, "error": described(error)}
            return Notice("candidate_rejected", f"Version {number} cannot be loaded.", cause)
        seat.start_trial(Version(number, self._loaded[number].data))
        self._forget_unused()
        return Notice("candidate_shadowing", f"Version {number} is on trial.", {"version": number, **figures})

    def _retire(self, seat: Seat, number: int, figures: dict[str, Any]) -> Notice | None:
        was_serving, was_shadow = (bool(v and v.number == number) for v in (seat.serving, seat.shadow))
        seat.retire(number)
        self._forget_unused()
        self.changes += was_serving
        if seat is self._shared:
            return (
                Notice("sharing_stopped", "Partitions no longer correct each other.", figures)
                if was_serving
                else None
            )
        figures = {"version": number, **figures}
        if was_serving:
            successor = (
                f"Version {seat.serving.number} votes again" if seat.serving else "The online members serve"
            )
            return Notice(
                "rolled_back", f"Version {number} is withdrawn: {figures['reason']}. {successor}.", figures
            )
        return (
            Notice("candidate_rejected", f"Version {number} will not serve: {figures['reason']}.", figures)
            if was_shadow
            else None
        )

    def _forget_unused(self) -> None:
        held = {version.number for version in (*self._models.promoted, self._models.shadow) if version}
        self._loaded = {number: loaded for number, loaded in self._loaded.items() if number in held}

    def answer(self, slots: Ints, known_classes: int) -> Floats:
        """The models' answers: [row, serving or shadow, class]. None has seen a row that it answers."""
        table = self._table
        answers = np.full((len(slots), 2, table["served"].shape[1]), np.nan)
        for n, version in enumerate((self._models.serving, self._models.shadow)):
            if version:
                model = self._loaded[version.number].model
                if (unseen := table["times_ms"][slots] > model.cutoff_ms).any():
                    rows = slots[unseen]
                    answers[unseen, n] = model.predict_for(
                        self._classes[:known_classes], table["numbers"][rows], self._rows.texts(rows)
                    )
        return answers

    def vote(self, slots: Ints, steps: Ints, answers: Floats) -> None:
        self._table["predicted_at"][slots] = steps
        self._models.vote(slots, answers)
        corrected = np.full(answers.shape, np.nan)
        if self._shift and (self._shared.serving or self._shared.shadow):
            corrected[:, 0 if self._shared.serving else 1] = self._corrected(self._table["served"][slots])
        self._shared.vote(slots, corrected)
        for n, version in enumerate((self._models.serving, self._models.shadow)):
            if version:
                version.failures += int(np.isinf(answers[:, n, 0]).sum())

    def _corrected(self, served: Floats) -> Floats:
        if self._regression:
            return served + self._shift[""]
        scaled = served * [self._shift.get(name, 1.0) for name in self._names[: served.shape[1]] or [""]]
        with np.errstate(invalid="ignore"):
            chances: Floats = scaled / scaled.sum(axis=1, keepdims=True)
        return chances

    @property
    def _names(self) -> list[str]:
        return [""] if self._regression else list(map(class_name, self._classes))

    def learn(self, slots: Ints, steps: Ints, labels: Floats) -> None:
        for seat in self._seats.values():
            seat.learn(slots, labels)
        # Rows that were predicted before retraining was turned on have nothing noted.
        noted = self._table["predicted_at"][slots] > 0
        slots, labels = slots[noted], labels[noted]
        waits = steps[noted] - self._table["predicted_at"][slots]
        add_up(slots, labels, waits, self._shared.answers, self._regression, self._totals, self._habits)

    def decide(self) -> list[Notice]:
        """At a decision point, withdraw what fails or does harm."""
        reasons = []
        for seat in self._seats.values():
            if seat.shadow and seat.shadow.failures:
                reasons.append((seat, seat.shadow, "it raised, or gave an unusable answer"))
            if seat.serving and seat.serving.failures >= FAILURES_TO_WITHDRAW:
                reasons.append((seat, seat.serving, "it kept raising, or giving unusable answers"))
            elif seat.serving and seat.serving.harm >= HARM_TO_WITHDRAW:
                reasons.append((seat, seat.serving, "the vote is now worse with it"))
        notices = [
            self._retire(seat, version.number, {"reason": reason}) for seat, version, reason in reasons
        ]
        return [notice for notice in notices if notice]

    def seats(self, slots: Ints) -> Seats:
        """What the votes topic shows of these rows."""
        shared, models = self._shared.weights[slots], self._models.weights[slots]
        answers = self._models.answers[slots]
        votes = {
            "(shared errors)": self._shared.answers[slots, SERVING],
            "(retrained)": answers[:, SERVING],
            "(shadow)": answers[:, SHADOW],
        }
        weights = dict(zip(votes, (shared, models * (1 - shared), np.zeros(len(slots))), strict=True))
        return Seats(votes, weights)

    def report(self, clock_ms: int, learned: int, step: int, oldest_waiting: int | None) -> Report:
        """`oldest_waiting` is a step. A label that takes twice as long as any lately is not waited for."""
        complete_before = np.inf
        if oldest_waiting is not None:
            complete_before = max(oldest_waiting, step - 2 * self._habits[LONGEST_WAIT])
        seats: dict[SeatName, Any] = {
            name: self._seats[name].report(complete_before) for name in get_args(SeatName)
        }
        observed, expected = (dict(zip(self._names, sums, strict=False)) for sums in self._totals.tolist())
        return Report(clock_ms, learned, self.drift, seats, observed, expected)

    def state(self) -> dict[str, Any]:
        return {
            "seats": {name: seat.state() for name, seat in self._seats.items()},
            "habits": self._habits,
            "scalars": (self._chunks, self._shift, self._totals, self.drift, self.next_offset, self.changes),
        }

    def load(self, state: dict[str, Any], same_river: bool) -> None:
        chunks, self._shift, self._totals, drift, self.next_offset, self.changes = state["scalars"]
        self._chunks, self.drift = tuple(chunks), msgspec.convert(drift, DriftNotice | None)
        self._habits = state["habits"]
        for name, seat in self._seats.items():
            seat.load(state["seats"][name])
        for version in filter(None, (*self._models.promoted, self._models.shadow)):
            with unloadable(lambda _: setattr(self, "lost", True)):
                if not same_river and b"river." in version.data:
                    raise ValueError("it is of another version of River")
                self._loaded[version.number] = Loaded.of(version.data)
                version.data = self._loaded[version.number].data
