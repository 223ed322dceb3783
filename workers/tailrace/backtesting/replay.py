"""Runs a source's events through the live engine: one `Partition` for each partition, as a worker has."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import orjson

from tailrace.backtesting.result import Result, figures_of
from tailrace.backtesting.source import Source
from tailrace.compiled import Ints
from tailrace.engine.partition import Partition
from tailrace.evaluation.scoreboard import pooled
from tailrace.records.encode import Encoder
from tailrace.records.outputs import Alert, Outputs
from tailrace.topology import Topology

MOST_ALERTS = 10_000
MOST_REJECTS = 10

OnPredictions = Callable[[Ints, list[bytes]], None]
"""Takes the offsets of some rows, and their records for the predictions topic."""


class Replay:
    """It learns as it runs, so it runs once."""

    def __init__(self, topology: Topology, partitions: int = 1, latency_ms: int | None = None) -> None:
        """`latency_ms` is how long a retraining job takes, in event time."""
        self._topology = topology
        self._partitions = [
            Partition(topology if topology.retrain else _without_examples(topology))
            for _ in range(partitions)
        ]
        self._encoders = [Encoder(topology, n) for n in range(partitions)]
        self._alerts: list[dict[str, Any]] = []
        self._alerts_omitted = 0
        self._rejects: list[dict[str, Any]] = []
        self._trainer = None
        if topology.retrain:
            from tailrace.backtesting.retraining import SimulatedTrainer

            self._trainer = SimulatedTrainer(topology, topology.retrain, self._partitions, latency_ms)

    def run(
        self,
        source: Source,
        on_predictions: OnPredictions | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> Result:
        """`on_progress` is told how many rows have been replayed so far."""
        rows, trainer = 0, self._trainer
        for n, events in chain.from_iterable(
            map(trainer.interleave, source.spans()) if trainer else source.spans()
        ):
            if trainer and events.commands:
                self._keep_alerts(self._encoders[n], self._partitions[n].obey(events.commands))
                continue
            outputs = self._partitions[n].apply(events).outputs
            if trainer:
                trainer.keep(outputs)
            self._keep_notices(self._encoders[n], outputs)
            if on_predictions and outputs.predictions.ids:
                records = self._encoders[n].predictions(outputs).values
                on_predictions(outputs.features.accepted().offsets, records)
            rows += len(events.features)
            if on_progress:
                on_progress(rows)
        if trainer:
            self._keep_alerts(self._encoders[0], trainer.alerts)
        return self._result(source, rows)

    def _keep_alerts(self, encoder: Encoder, new: list[Alert]) -> None:
        alerts = encoder.alerts(new).values
        room = MOST_ALERTS - len(self._alerts)
        self._alerts += map(orjson.loads, alerts[:room])
        self._alerts_omitted += len(alerts[room:])

    def _keep_notices(self, encoder: Encoder, outputs: Outputs) -> None:
        self._keep_alerts(encoder, outputs.alerts)
        self._rejects += map(orjson.loads, encoder.rejects(outputs).values)
        self._rejects.sort(key=lambda reject: (reject["offset"], reject["partition"]))
        del self._rejects[MOST_REJECTS:]

    def _result(self, source: Source, rows: int) -> Result:
        counts: Counter[str] = Counter()
        for partition in self._partitions:
            counts.update(partition.counts)
        rejects = [
            {"place": source.place(reject["topic"], reject["partition"], reject["offset"])}
            | {key: reject[key] for key in ("topic", "reason", "value")}
            for reject in self._rejects
        ]
        return Result(
            **vars(figures_of(pooled(partition.scores.total for partition in self._partitions))),
            name=self._topology.name,
            task=self._topology.task,
            partitions=len(self._partitions),
            rows=rows,
            recent=figures_of(pooled(partition.scores.recent for partition in self._partitions)),
            counts=dict(counts),
            alerts=sorted(self._alerts, key=lambda alert: (alert["time"], alert["partition"])),
            alerts_omitted=self._alerts_omitted,
            rejects=rejects,
            retraining=self._trainer.summary() if self._trainer else None,
        )


def _without_examples(topology: Topology) -> Topology:
    """Nothing reads them here, and they cost a dict for each row."""
    return topology.model_copy(update={"outputs": topology.outputs.model_copy(update={"examples": False})})
