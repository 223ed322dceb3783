"""Chooses the labelled rows that each member learns, when not all can be afforded.

A period is `PERIOD` labelled rows, and a tape ends with it. A choice follows from the row's place among them,
from earlier periods, and from the share that the worker last allowed, which is a journalled command. So a
replay chooses the same. The ensemble, the scores and the detector are cheap, and see every label.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from tailrace.compiled import Floats, Ints
from tailrace.engine.stages.budget.sample import lots
from tailrace.engine.stages.budget.scheduler import Claim, schedule, share_equally
from tailrace.engine.stages.budget.threads import Accounts, Thread
from tailrace.engine.stages.drift.detector import Change
from tailrace.engine.stages.retraining.reports import Throughput
from tailrace.evaluation.scoreboard import SERVED
from tailrace.evaluation.scores import losses
from tailrace.models.member import NOT_YET, Member
from tailrace.models.model_set import ModelSet
from tailrace.models.table import Table
from tailrace.records.outputs import Notice
from tailrace.topology import Topology

PERIOD = 64
RISK_PERIODS = 4
PERIODS_REMEMBERED, PERIODS_BEFORE = 128, 16
"""Of each member's errors. A target rests on the last few before its thread's cause."""
LEAST_FOR_A_VOTER = 0.5
"""Of an equal share. Threads never starve a member that serves."""
CLASS_FADE = 0.98
PERIODS_PER_ALERT = 1_000


class _Learner(Struct):
    errors: list[float] = field(default_factory=list)
    """By period, of its best voice."""
    losses: list[list[float]] = field(default_factory=list)
    """[row, voice]. This and the next are of the open period."""
    learned: int = 0
    had_shadow_thread: bool = False


class _Memory(Struct):
    accounts: Accounts
    learners: dict[str, _Learner] = field(default_factory=dict)
    labels: list[float] = field(default_factory=list)
    """Of the open period."""
    classes: list[float] = field(default_factory=list)
    """Faded counts."""
    allowed: float = 1.0
    credit: float = PERIOD
    credited_ms: int | None = None
    drift: tuple[float, int] | None = None
    """In the open period: the served error before it, and the rows since."""
    next_alert_period: int = 0


class Budget:
    def __init__(self, topology: Topology, table: Table, members: ModelSet) -> None:
        assert topology.budget
        self._settings, self._table, self._members = topology.budget, table, members
        self._seed, self._regression = topology.seed, topology.task == "regression"
        self._memory = _Memory(Accounts(RISK_PERIODS))

    @property
    def allowed(self) -> float:
        """The share that keeps the worker's lag in bounds."""
        return self._memory.allowed if self._settings.max_lag_ms else 1.0

    def allow(self, share: float) -> None:
        self._memory.allowed = share

    @property
    def share(self) -> float:
        earned = max(self._memory.credit / PERIOD, 0) if self._settings.rows_per_second else 1.0
        return min(self._settings.share, self.allowed, earned)

    @property
    def throughput(self) -> Throughput:
        accounts = self._memory.accounts
        now = Throughput(len(self._memory.labels), self._learned_in_period, len(accounts.threads))
        return accounts.totals + now

    @property
    def _learned_in_period(self) -> float:
        """The mean over the members."""
        learners = [own for name, own in self._memory.learners.items() if name != SERVED]
        offered = sum(len(own.losses) for own in learners)
        return sum(own.learned for own in learners) * len(self._memory.labels) / max(offered, 1)

    @property
    def _answering(self) -> list[Member]:
        return [member for member in self._members.members if member.answers]

    def _learner(self, name: str) -> _Learner:
        return self._memory.learners.setdefault(name, _Learner())

    def cuts(self, learned: Ints) -> list[int]:
        """Given the numbers of a run's steps that learn, return those before which a period ends."""
        ends: list[int] = (learned[PERIOD - len(self._memory.labels) - 1 :: PERIOD] + 1).tolist()
        return ends

    def choose(self, slots: Ints, labels: Floats) -> None:
        """Tell each member which of the next tape's lessons to skip."""
        memory, members = self._memory, self._answering
        if not (members and len(labels)):
            return
        equal = self.share * PERIOD
        drawn = lots(self._seed, memory.accounts.totals.received + len(memory.labels), len(labels))
        claims = [
            Claim(
                memory.accounts.threads.get(m.name),
                (m.standing.votes_from != NOT_YET) * LEAST_FOR_A_VOTER * equal,
            )
            for m in members
        ]
        amounts = schedule(claims, equal * len(members), PERIOD, memory.accounts.period)
        for member, amount in zip(members, amounts, strict=True):
            member.shed = slots[drawn >= self._chances(amount / PERIOD, labels)]
            self._learner(member.name).learned += len(slots) - len(member.shed)

    def _chances(self, share: float, labels: Floats) -> Floats | float:
        counts = self._memory.classes
        if self._settings.sample == "uniform" or not counts or share in (0, 1):
            return share
        parts = share_equally(share * sum(counts), counts)
        chances = [part / count if count else 1.0 for part, count in zip(parts, counts, strict=True)]
        return np.array([*chances, 1.0])[np.minimum(labels, len(counts)).astype(np.int64)]

    def note_drift(self, change: Change) -> None:
        self._memory.drift = change.loss_before, change.rows_after

    def follow(self, slots: Ints, labels: Floats, clocks_ms: Ints) -> list[Notice]:
        """Score those lessons, once the tape has been played."""
        memory = self._memory
        if not len(labels):
            return []
        if memory.credited_ms is None:
            memory.credited_ms = int(clocks_ms[0])
        answers = np.concatenate([self._table["votes"][slots], self._table["served"][slots, np.newaxis]], 1)
        _, voices, width = answers.shape
        flat = answers.reshape(-1, width)
        lost = losses(labels.repeat(voices), np.arange(len(flat)), flat, self._regression).reshape(-1, voices)
        for member in self._answering:
            member.shed = None
            self._learner(member.name).losses += lost[:, member.voices].tolist()
        self._learner(SERVED).losses += lost[:, -1:].tolist()
        memory.labels += labels.tolist()
        return list(self._close_period(int(clocks_ms[-1]))) if len(memory.labels) == PERIOD else []

    def _close_period(self, clock_ms: int) -> Iterator[Notice]:
        memory, learned, accounts = self._memory, self._learned_in_period, self._memory.accounts
        lessons = {name: own.learned for name, own in memory.learners.items()}
        errors = {name: _least_mean(own.losses) for name, own in memory.learners.items()}
        for name, own in memory.learners.items():
            own.errors, own.losses, own.learned = [*own.errors, errors[name]][-PERIODS_REMEMBERED:], [], 0
        for ended in accounts.close_period(PERIOD, learned, lessons, errors):
            yield _ending(*ended)
        yield from self._start_threads()

        if learned < PERIOD and accounts.period >= memory.next_alert_period:
            memory.next_alert_period = accounts.period + PERIODS_PER_ALERT
            message = (
                f"The budget allowed {learned / PERIOD:.0%} of the last {PERIOD} labelled rows to be learned."
            )
            yield Notice("learning_shed", message, {"share": learned / PERIOD})
        if rate := self._settings.rows_per_second:
            earned = rate * (clock_ms - (memory.credited_ms or 0)) / 1000
            memory.credit = min(
                memory.credit - learned + earned, max(rate * self._settings.window_ms / 1000, PERIOD)
            )
        if not self._regression:
            counts = np.bincount(np.array(memory.labels, np.int64), minlength=len(memory.classes)).astype(
                float
            )
            counts[: len(memory.classes)] += CLASS_FADE * np.array(memory.classes)
            memory.classes = counts.tolist()
        memory.labels, memory.credited_ms, memory.drift = [], clock_ms, None

    def _start_threads(self) -> Iterator[Notice]:
        memory, accounts, asked = self._memory, self._memory.accounts, self._settings.threads
        for member in self._answering:
            own, standing = self._learner(member.name), member.standing
            if standing.votes_from == NOT_YET and not own.had_shadow_thread:
                kind, own.had_shadow_thread = (
                    "shadow" if standing.seat_after_ms == NOT_YET else "challenger",
                    True,
                )
                before = fmean(self._learner(SERVED).errors[-PERIODS_BEFORE:])
            elif memory.drift and standing.votes_from != NOT_YET:
                kind, (served, rows_since) = "drift", memory.drift
                earlier = own.errors[: -(rows_since // PERIOD + 2)][-PERIODS_BEFORE:]
                before = fmean([error for error in earlier if not math.isnan(error)] or [served])
            else:
                continue
            if member.name in accounts.threads:  # The problem that it was set is gone.
                yield _ending(member.name, accounts.end(member.name, False), False)
            accounts.threads[member.name] = Thread(
                kind,
                accounts.period,
                accounts.period + asked.deadline_rows // PERIOD,
                asked.target_error or before * (1 + asked.tolerance),
                asked.importance.get(member.name, 1.0),
            )

    def state(self, without: Collection[str]) -> dict[str, Any]:
        """The thread of a member that a redeploy drops is overdue."""
        state: dict[str, Any] = msgspec.to_builtins(self._memory)
        for name in without:
            state["learners"].pop(name, None)
            state["accounts"]["threads"].get(name, {})["deadline"] = 0
        return state

    def load(self, state: Mapping[str, Any]) -> None:
        self._memory = msgspec.convert(state, _Memory)


def _least_mean(losses: list[list[float]]) -> float:
    """Of the voices that answered. NaN if none did."""
    answered = ([loss for loss in own if loss == loss] for own in zip(*losses, strict=True))
    return min((fmean(own) for own in answered if own), default=math.nan)


def _ending(member: str, thread: Thread, succeeded: bool) -> Notice:
    risk = thread.risk(RISK_PERIODS)
    outcome = "has reached" if succeeded else "did not reach"
    message = f"Member {member} {outcome} its target error, {thread.target:.3g}, in time."
    figures = {"member": member, "thread": thread.kind, "succeeded": succeeded, "rows": int(thread.rows)}
    errors = {"target_error": thread.target, "reached_error": risk if math.isfinite(risk) else None}
    return Notice("thread_ended", message, figures | errors)
