"""Pools the partitions' evidence on one contest, and promotes, rejects or rolls back its versions."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct, field

from tailrace.engine.commands import Command
from tailrace.engine.stages.retraining.commands import ContestName, Promote, Retire
from tailrace.engine.stages.retraining.contest import RETIRED_REMEMBERED
from tailrace.engine.stages.retraining.evidence import BETS, SERVED_RIVAL, WEIGHTS
from tailrace.engine.stages.retraining.reports import ContestReport, Service, Trial

FALSE_PROMOTIONS = 0.05
"""The greatest chance that a version which adds nothing is promoted."""
HOPELESS_WEALTH = 0.02
ENOUGH_OF_THE_GAIN = 0.7
"""The least weight that gains this much is given. A trial ends in a good spell, so its best is too high."""
HARM_TO_ROLL_BACK = 20.0
"""In log wealth, since its lowest. Real streams have bad hours, after which a good model is good again."""


class Verdicts(Struct):
    contest: ContestName = field(name="seat")
    latest: int = 0
    on_trial: bool = False
    """Whether the latest version still waits for its verdict."""
    retired: list[int] = field(default_factory=list)
    harm: dict[int, list[float]] = field(default_factory=dict)
    """For each version that votes, by bet: the log wealth won against it since that was at its lowest."""
    last_heard: dict[int, Service] = field(default_factory=dict)
    """By partition."""

    def next_version(self) -> int:
        self.latest, self.on_trial = self.latest + 1, True
        return self.latest

    def judge(self, by_partition: Mapping[int, ContestReport]) -> list[Command]:
        reports = by_partition.values()
        if (latest := max(report.latest for report in reports)) > self.latest:
            self.latest, self.on_trial = latest, True
        withdrawn = {version for report in reports for version in report.retired} - set(self.retired)
        commands = [
            self._retire(version, "another partition has withdrawn it") for version in sorted(withdrawn)
        ]

        services = {n: report.serving for n, report in by_partition.items() if report.serving}
        voting = {service.version for service in services.values()} - set(self.retired)
        self.on_trial &= self.latest not in voting  # An operator may have promoted it.
        self.harm = {version: harm for version, harm in self.harm.items() if version in voting}
        for version in sorted(voting):
            commands += self._watch(
                version, {n: own for n, own in services.items() if own.version == version}
            )
        self.last_heard = services
        trials = [
            report.shadow for report in reports if report.shadow and report.shadow.version == self.latest
        ]
        if self.on_trial and trials:
            commands += self._try(trials)
        return commands

    def _try(self, trials: list[Trial]) -> Iterable[Command]:
        # The mean over the bets is itself a bettor's wealth.
        wealth = np.exp(np.minimum(np.sum([trial.log_wealth for trial in trials], axis=0), 500)).mean(axis=2)
        against_all = wealth.min(axis=0) if self.contest == "retrained" else wealth[SERVED_RIVAL]
        proved = against_all.max() >= len(WEIGHTS) / FALSE_PROMOTIONS
        if not proved and against_all.max() > HOPELESS_WEALTH:
            return
        # Shared errors follow the spells, good and bad, so their best weight holds.
        enough = ENOUGH_OF_THE_GAIN if self.contest == "retrained" else 1.0
        figures = trial_figures(trials, enough) | {"e_value": float(against_all.max() / len(WEIGHTS))}
        if not proved:
            yield self._retire(self.latest, "it does not improve the vote", **figures)
        elif figures["loss_with"] < figures["loss_without"]:
            self.on_trial = False
            yield Promote(self.latest, figures.pop("weight"), self.contest, figures)

    def _watch(self, version: int, services: dict[int, Service]) -> Iterable[Command]:
        # By what is new in each report: partitions change versions at different times, so totals jump.
        won = np.array(self.harm.get(version, [0.0] * len(BETS)))
        for n, service in services.items():
            if (last := self.last_heard.get(n)) and last.version == version:
                won += np.subtract(service.log_wealth, last.log_wealth)
        self.harm[version] = np.maximum(won, 0).tolist()
        if (harm := float(won.max())) >= HARM_TO_ROLL_BACK:
            rows = sum(service.rows for service in services.values())
            e_value = math.exp(min(harm, 500))
            yield self._retire(version, "the vote is now worse with it", rows=rows, e_value=e_value)

    def withdraw(self, reason: str) -> Command:
        return self._retire(self.latest, reason)

    def _retire(self, version: int, reason: str, **details: Any) -> Command:
        self.retired = [*self.retired, version][-4 * RETIRED_REMEMBERED :]
        self.on_trial &= version != self.latest
        return Retire(version, reason, self.contest, details)


def trial_figures(trials: list[Trial], enough: float = ENOUGH_OF_THE_GAIN) -> dict[str, Any]:
    """The weight to give the version, and the vote's mean loss without it and with it."""
    rows = sum(trial.rows for trial in trials)
    losses = np.sum([trial.losses_with for trial in trials], axis=0) / max(rows, 1)
    without = sum(trial.loss_without for trial in trials) / max(rows, 1)
    gains = without - losses
    best = int(np.argmax(gains >= min(enough * gains.max(), gains.max())))
    return {"weight": WEIGHTS[best], "rows": rows, "loss_without": without, "loss_with": float(losses[best])}
