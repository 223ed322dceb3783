"""Keeps the served figures for the whole partition, and for each value of the `metrics.by` fields."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.stages.stage import Observed, Played, Setting
from tailrace.evaluation.segments import MISSING, OTHERS, WHOLE, Key, Segment, Settled


class Segments:
    def __init__(self, setting: Setting) -> None:
        self._topology, self._table, self._rows = setting.topology, setting.table, setting.rows
        self.segments = {WHOLE: Segment(self._topology)}

    def observe(self, played: Played, observed: Observed) -> None:
        table, steps = self._table, played.steps
        new, learned = steps.slots[steps.predicted], steps.slots[steps.learned]
        for segment, own in self._split(new):
            segment.count(table["decisions"][new[own]])

        persistence, quantiles = np.full(len(learned), np.nan), np.empty((len(learned), 0))
        if field := self._topology.metrics.persistence:
            persistence = table["numbers"][learned, self._topology.features.numbers.index(field)]
        if self._topology.quantiles:
            quantiles = table["quantiles"][learned]
        labels = steps.labels[steps.learned]
        rows = (labels, table["served"][learned], table["decisions"][learned], persistence, quantiles)
        for segment, own in self._split(learned):
            segment.score(Settled(*(column[own] for column in rows)))

    def _split(self, slots: Ints) -> Iterator[tuple[Segment, Any]]:
        yield self.segments[WHOLE], slice(None)
        topology = self._topology
        for field in topology.metrics.by:
            words, most = self._rows.vocabularies[field].words, topology.metrics.max_segments
            codes = self._table["categories"][slots, topology.features.categories.index(field)]
            codes = np.minimum(codes, most)
            for code in np.unique(codes).tolist():
                value = MISSING if code < 0 else OTHERS if code == most else words[code]
                yield self._segment((field, value)), codes == code

    def _segment(self, key: Key) -> Segment:
        if key not in self.segments:
            self.segments[key] = Segment(self._topology)
        return self.segments[key]

    def state(self) -> dict[str, Any]:
        return {"segments": [(*key, self.segments[key].state()) for key in sorted(self.segments)]}

    def load(self, state: Mapping[str, Any]) -> None:
        for field, value, own in state["segments"]:
            self._segment((field, value)).load(own)
