"""The trainer's loop inside a backtest: the same coordinator and jobs, with a stated training latency."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailrace.engine.events import Events
from tailrace.engine.partition import Partition
from tailrace.models.examples import ExampleSet
from tailrace.records.blocks import NO_TIME
from tailrace.records.outputs import Alert, Outputs
from tailrace.state.status import report_of
from tailrace.topology import Topology
from tailrace.topology.retraining import Retrain
from tailrace.training.candidates import check_candidates
from tailrace.training.coordinator import Coordinator
from tailrace.training.jobs import Job, JobFailed, Trained
from tailrace.training.run_job import run_job
from tailrace.training.runners import Inline

LATENCY_MS, TIMELESS_LATENCY_MS = 300_000, 250
FEWEST_EVENTS_BETWEEN_REPORTS = 48
MOST_PARTS = 2_000


class SimulatedTrainer:
    """Partitions report once in each span of the latency. Live they do so every second, which helps more."""

    def __init__(
        self, topology: Topology, settings: Retrain, partitions: Sequence[Partition], latency_ms: int | None
    ) -> None:
        check_candidates(topology, settings)
        # Rows with no time are 1 ms apart, so minutes would outlast most files.
        timeless = topology.features.time_field is None
        latency_ms = latency_ms or (TIMELESS_LATENCY_MS if timeless else LATENCY_MS)
        if timeless and "cooldown_ms" not in settings.model_fields_set:
            settings = settings.model_copy(update={"cooldown_ms": 0})
        self.alerts: list[Alert] = []
        self._topology, self._settings, self._partitions = topology, settings, partitions
        self.latency_ms, self._coordinator = latency_ms, Coordinator(topology, settings)
        self._examples: list[ExampleSet] = []
        self._running: tuple[int, Trained | JobFailed] | None = None
        self._previous: bytes | None = None
        self._period, self._events = NO_TIME, 0

    def interleave(self, runs: list[tuple[int, Events]]) -> Iterator[tuple[int, Events]]:
        """Yield the runs in pieces, with commands between them. Apply each before taking the next."""
        periods = [np.maximum.accumulate(events.times_ms) // self.latency_ms for _, events in runs]
        done = [0] * len(runs)
        for period, count in zip(*np.unique(np.concatenate(periods), return_counts=True), strict=True):
            job_is_done = self._running and period * self.latency_ms >= self._running[0]
            if period > self._period and (job_is_done or self._events >= FEWEST_EVENTS_BETWEEN_REPORTS):
                for i, (n, events) in enumerate(runs):
                    start, done[i] = done[i], int(np.searchsorted(periods[i], period))
                    if done[i] > start:
                        yield n, events[start : done[i]]
                yield from self._report(int(period) * self.latency_ms)
                self._events = 0
            self._period, self._events = max(self._period, period), self._events + count
        for start, (n, events) in zip(done, runs, strict=True):
            yield n, events[start:] if start else events  # A slice has no commands.

    def keep(self, outputs: Outputs) -> None:
        if (new := outputs.examples) and new.ids:
            labels = (
                [outputs.classes[int(code)] for code in new.labels]
                if outputs.classes
                else new.labels.tolist()
            )
            self._examples.append(
                ExampleSet.of(self._topology, new.times_ms, new.label_times_ms, new.features, labels)
            )
        if len(self._examples) > MOST_PARTS:
            self._window()

    @property
    def jobs(self) -> int:
        return self._coordinator.ledger.jobs

    def _window(self) -> ExampleSet:
        since_ms = self._coordinator.clock_ms - self._settings.window_ms
        self._examples = [ExampleSet.latest(self._examples, since_ms, self._settings.max_rows)]
        return self._examples[0]

    def _report(self, now_ms: int) -> Iterator[tuple[int, Events]]:
        coordinator, made = self._coordinator, []
        if self._running and now_ms >= self._running[0]:
            (done_ms, outcome), self._running = self._running, None
            made.append(coordinator.take(outcome))
            self.alerts += [notice.at(0, done_ms) for notice in made[-1].notices]
        reports = {
            n: report for n, partition in enumerate(self._partitions) if (report := report_of(partition))
        }
        made.append(coordinator.decide(reports))
        if job := made[-1].job:
            self._running = (now_ms + self.latency_ms, self._run(job))
        self.alerts += [notice.at(0, now_ms) for notice in made[-1].notices]
        if commands := [command for decisions in made for command in decisions.commands]:
            for n in range(len(self._partitions)):
                yield n, Events.of_commands(commands)

    def _run(self, job: Job) -> Trained | JobFailed:
        try:
            trained = run_job(job, self._topology, self._settings, self._window(), Inline(), self._previous)
        except JobFailed as failure:
            return failure
        self._previous = trained.model or self._previous
        return trained
