"""The trainer's metrics."""

import time
from collections.abc import Callable, Iterator

from tailrace.agents.pause import Pause
from tailrace.kafka.group import Group
from tailrace.kafka.settings import KafkaSettings
from tailrace.monitoring import catalog
from tailrace.monitoring.counts import Counters, Histogram, MetricSample
from tailrace.monitoring.membership import Membership
from tailrace.monitoring.monitor import Phase
from tailrace.training.coordinator import Decisions
from tailrace.training.coordinator_state import CoordinatorState


class TrainerMeter:
    def __init__(
        self,
        group: Group,
        pause: Pause,
        kafka: KafkaSettings,
        transaction_s: float,
        ledger: Callable[[], CoordinatorState | None],
    ) -> None:
        """`ledger` gives None unless this trainer is the one that acts."""
        self._ledger, self._counters, self._jobs = ledger, Counters(), Histogram(catalog.RETRAIN_TIME)
        self._counters.start_at_zero(catalog.ALERTS, *catalog.TRAINER_ALERT_KINDS)
        self._membership = Membership(group, kafka, transaction_s, self._counters)
        self.stuck_after_s = self._membership.stuck_after_s
        self._pause = pause
        self._job_began_s: float | None = None

    def committed(self, decisions: Decisions) -> None:
        for notice in decisions.notices:
            self._counters.add(catalog.ALERTS, notice.kind)
        ledger = self._ledger()
        if decisions.job:
            self._job_began_s = time.monotonic()
        elif self._job_began_s is not None and ledger and not ledger.running:
            self._jobs.observe([time.monotonic() - self._job_began_s])
            self._job_began_s = None

    def phase(self) -> Phase:
        return self._membership.phase(restored=self._ledger() is not None, paused=bool(self._pause.cause))

    def samples(self) -> Iterator[MetricSample]:
        yield from self._counters.samples()
        yield self._jobs.sample()
        if ledger := self._ledger():
            yield MetricSample(catalog.RETRAIN_RUNNING, (), ledger.running is not None)
            yield MetricSample(
                catalog.RETRAIN_FAILED, (), (ledger.last_outcome or {}).get("kind") == "retrain_failed"
            )
