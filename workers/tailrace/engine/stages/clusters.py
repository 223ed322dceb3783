"""Describes the macro-clusters of the member that answers, on a schedule and on request. It changes none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.pending.rows import Rows
from tailrace.engine.stages.retraining.reports import Command
from tailrace.learners.unsupervised.space import Cluster
from tailrace.models.model_set import ModelSet
from tailrace.records.blocks import NO_TIME
from tailrace.records.encode import published_numbers
from tailrace.records.outputs import Documents, Notice
from tailrace.topology import Topology

_NONE_YET = {"cluster": math.nan, "size": 0, "share": 0.0, "centre": {}, "spread": {}}


class Publisher:
    def __init__(self, topology: Topology, members: ModelSet, rows: Rows) -> None:
        self._members, self._rows, self._numbers = members, rows, topology.features.numbers
        self._is_on = "clusters" in topology.output_topics
        self._every_ms = topology.clusters.every_ms if topology.clusters and self._is_on else 0
        self._last_row_ms, self.next_offset = NO_TIME, 0
        """The offset is on the control topic."""
        self._records: list[dict[str, Any]] = []

    def due(self, clocks_ms: Ints) -> set[int]:
        """Of the next rows, those that are the first in their span of time."""
        if not self._every_ms or not len(clocks_ms):
            return set()
        spans = np.append(self._last_row_ms, clocks_ms) // self._every_ms
        self._last_row_ms = int(clocks_ms[-1])
        return set(np.flatnonzero(np.diff(spans)).tolist())

    def obey(self, command: Command, clock_ms: int) -> list[Notice]:
        self.next_offset = command.offset + 1
        if command.action == "refused":
            return [Notice("command_refused", "A record on the control topic was ignored.", command.figures)]
        if command.action == "clusters" and self._is_on:
            self.publish(max(clock_ms, 0), command.figures["request"])
        return []

    def publish(self, time_ms: int, request: str | None = None) -> None:
        """A request is answered even while there are no clusters."""
        described = self.described()
        head = {"time": time_ms, "request": request, "clusters": len(described)}
        self._records += [head | cluster for cluster in described or [_NONE_YET] * bool(request)]

    def _clusters(self) -> list[Cluster]:
        player: Any = self._members.members[0].player
        return player.clusters() if hasattr(player, "clusters") else []

    def sizes(self, partition: int) -> dict[int | None, float]:
        """By the clusters' published numbers."""
        clusters = self._clusters()
        numbers = published_numbers([cluster.number for cluster in clusters], partition)
        return dict(zip(numbers, [cluster.size for cluster in clusters], strict=True))

    def described(self) -> list[dict[str, Any]]:
        clusters = self._clusters()
        total = sum(cluster.size for cluster in clusters) or 1
        return [
            {
                "cluster": cluster.number,
                "size": round(cluster.size),
                "share": cluster.size / total,
                "centre": self._by_field(cluster.means) | self._words(cluster.codes),
                "spread": self._by_field(cluster.deviations),
            }
            for cluster in clusters
        ]

    def _by_field(self, values: Sequence[float]) -> dict[str, Any]:
        return {
            name: value if value == value else None for name, value in zip(self._numbers, values, strict=True)
        }

    def _words(self, codes: Sequence[int]) -> dict[str, Any]:
        known = zip(self._rows.vocabularies.items(), codes, strict=True)
        return {name: vocabulary.words[code] if code >= 0 else None for (name, vocabulary), code in known}

    def take(self) -> dict[str, Documents]:
        records, self._records = self._records, []
        if not records:
            return {}
        fields = {name: [record[name] for record in records] for name in records[0]}
        return {"clusters": Documents([None] * len(records), fields)}

    def state(self) -> tuple[int, int]:
        return self._last_row_ms, self.next_offset

    def load(self, state: Sequence[int]) -> None:
        self._last_row_ms, self.next_offset = state
