"""Keeps each row's features as they were at its prediction, until the row has settled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.table import Table
from tailrace.engine.vocabulary import Vocabulary
from tailrace.records.blocks import FeatureBlock
from tailrace.topology.model import Features


class Rows:
    def __init__(self, settings: Features, table: Table) -> None:
        self._settings = settings
        self._table = table
        self.vocabularies = {name: Vocabulary(settings.max_categories) for name in settings.categories}
        table.shape("times_ms", np.int64)
        table.shape("keys", object)
        table.shape("numbers", np.float64, len(settings.numbers))
        table.shape("categories", np.int32, len(self.vocabularies))
        # A value that has no code is still owed to the examples topic: {field: text}, or None.
        table.shape("uncoded", object)

    def store(self, places: Ints, block: FeatureBlock) -> list[tuple[int, str]]:
        """Return the record and the field of each vocabulary's first overflow."""
        table, newly_full = self._table, []
        table["times_ms"][places] = block.times_ms
        table["keys"][places] = block.keys
        table["numbers"][places] = block.numbers
        if not self.vocabularies:
            return []
        uncoded = table["uncoded"]
        uncoded[places] = None
        columns = zip(self.vocabularies.items(), zip(*block.categories, strict=True), strict=True)
        for j, ((name, vocabulary), values) in enumerate(columns):
            table["categories"][places, j], overflowed = vocabulary.encode(values)
            for i in overflowed:
                uncoded[places[i]] = (uncoded[places[i]] or {}) | {name: values[i]}
            if overflowed and vocabulary.overflowed == len(overflowed):
                newly_full.append((overflowed[0], name))
        return newly_full

    def features(self, places: Ints) -> list[dict[str, Any]]:
        """The rows as their records had them, with NaN or None for what is missing."""
        names, table = [*self._settings.numbers, *self.vocabularies], self._table
        values: list[Sequence[Any]] = table["numbers"][places].T.tolist()
        for vocabulary, codes in zip(self.vocabularies.values(), table["categories"][places].T, strict=True):
            words = vocabulary.words
            values.append([words[code] if code >= 0 else None for code in codes.tolist()])
        rows = [dict(zip(names, row, strict=False)) for row in zip(*values, strict=True)]
        if self.vocabularies:
            for row, uncoded in zip(rows, table["uncoded"][places], strict=True):
                if uncoded:
                    row.update(uncoded)
        return rows

    def state(self) -> dict[str, Any]:
        return {name: (known.words, known.overflowed) for name, known in self.vocabularies.items()}

    def load(self, state: dict[str, Any]) -> None:
        for name, (words, overflowed) in state.items():
            self.vocabularies[name] = Vocabulary(self._settings.max_categories, words, overflowed)
