"""Keeps each row's features as they were at its prediction, until the row has settled."""

from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.pending.windows import Windows
from tailrace.models.columns import shape_inputs
from tailrace.models.table import Table
from tailrace.models.vocabulary import Hashed, hashes_of, vocabulary_for
from tailrace.records.blocks import FeatureBlock
from tailrace.records.lists import listed
from tailrace.records.outputs import Notice
from tailrace.topology.features import Features

_TEXT_BYTES, _HASH_BYTES = 100, 10
"""About what a hashed field's text takes beside a waiting row, and each of its tokens."""


class Rows:
    def __init__(self, settings: Features, table: Table) -> None:
        self._settings, self._numbers = settings, settings.numbers
        self._table = table
        self.vocabularies = {name: vocabulary_for(settings, name) for name in settings.categories}
        self._hashed = [name for name, known in self.vocabularies.items() if isinstance(known, Hashed)]
        self._vectors, self._tokens = settings.of_type("vector"), settings.of_type("tokens")
        self.text_bytes = _TEXT_BYTES * len(self._hashed) + _HASH_BYTES * len(settings.hashes)
        self.windows = Windows(settings) if settings.windows else None
        self._windows_were_short = False
        table.shape("times_ms", np.int64)
        table.shape("ids", object)
        table.shape("keys", object)
        shape_inputs(table, settings)
        # A value that has no code of its own is still owed to the examples topic: {field: text}, or None.
        table.shape("uncoded", object)

    def store(self, slots: Ints, block: FeatureBlock) -> list[tuple[int, str]]:
        """Return the record and the field of each first overflow, of a vocabulary or of the windows."""
        table, numbers, newly_full = self._table, block.numbers, list[tuple[int, str]]()
        table["times_ms"][slots] = block.times_ms
        table["ids"][slots], table["keys"][slots] = block.ids, block.keys
        if self.windows and numbers.shape[1] > (status := self.windows.status):
            if np.isnan(numbers[0, status]):
                numbers = self.windows.filled(numbers, block.times_ms)
            elif self.windows.rows:
                # `rekey` fills them on the input side. Ours, from a warm start or before it, would never age.
                self.windows = Windows(self._settings)
            if not self._windows_were_short and (short := numbers[:, status] == 1).any():
                self._windows_were_short = True
                newly_full.append((int(short.argmax()), next(iter(self._settings.windows))))
        table["numbers"][slots] = numbers[:, : len(self._numbers)]
        return newly_full + self._store_texts(slots, block) if self.vocabularies else newly_full

    def capped(self, name: str) -> Notice:
        """For a field that `store` has named."""
        settings = self._settings
        if name in self.vocabularies:
            message = f"Field {name} has over {settings.max_categories} values (max_categories)."
            return Notice("categories_capped", f"{message} New ones count as missing.", {"field": name})
        message = f"A window covers over {settings.max_window_rows:,} rows (max_window_rows)."
        return Notice("windows_capped", f"{message} The oldest are forgotten, so counts come out low.", {})

    def _store_texts(self, slots: Ints, block: FeatureBlock) -> list[tuple[int, str]]:
        table, uncoded, newly_full = self._table, self._table["uncoded"], []
        texts = dict(zip(self.vocabularies, zip(*block.categories, strict=True), strict=True))
        uncoded[slots] = None
        if hashed := self._hashed:
            table["hashes"][slots] = hashes_of(self.vocabularies, texts.values(), len(slots))
            rows = zip(*map(texts.__getitem__, hashed), strict=True)
            uncoded[slots] = [dict(zip(hashed, row)) for row in rows]  # noqa: B905 (a keyword is slow)
        for j, (name, vocabulary) in enumerate(self.vocabularies.items()):
            table["categories"][slots, j], overflowed = vocabulary.encode(texts[name])
            for i in overflowed:
                uncoded[slots[i]] = (uncoded[slots[i]] or {}) | {name: texts[name][i]}
            if overflowed and vocabulary.overflowed == len(overflowed):
                newly_full.append((overflowed[0], name))
        return newly_full

    def texts(self, slots: Ints) -> list[list[str | None]]:
        """[category field][row], as the records had them."""
        table, columns = self._table, {}
        for (name, vocabulary), codes in zip(
            self.vocabularies.items(), table["categories"][slots].T, strict=True
        ):
            words = vocabulary.words
            columns[name] = [words[code] if code >= 0 else None for code in codes.tolist()]
        for i in np.flatnonzero(table["uncoded"][slots]).tolist():
            for name, text in table["uncoded"][slots[i]].items():
                columns[name][i] = text
        return list(columns.values())

    def features(self, slots: Ints) -> dict[str, list[Any]]:
        """Each field's values, with NaN or None for what is missing. A vector or tokens are a flat list."""
        numbers = self._table["numbers"][slots]
        columns: dict[str, list[Any]] = dict(zip(self.vocabularies, self.texts(slots), strict=True))
        columns |= {name: list(map(listed, columns[name])) for name in self._tokens}
        if not self._vectors:
            columns |= zip(self._numbers, numbers.T.tolist(), strict=True)
        for name in self._settings.fields:
            if name in self._vectors:
                start = self._numbers.index(f"{name}[0]")
                columns[name] = _as_lists(numbers[:, start : start + self._vectors[name].size])
            elif name not in columns:
                columns[name] = numbers[:, self._numbers.index(name)].tolist()
        return {name: columns[name] for name in self._settings.fields}

    def state(self) -> dict[str, Any]:
        return {name: (known.words, known.overflowed) for name, known in self.vocabularies.items()}

    def load(self, state: dict[str, Any]) -> None:
        for name, (words, overflowed) in state.items():
            self.vocabularies[name] = vocabulary_for(self._settings, name, words, overflowed)

    def windows_state(self) -> dict[str, Any] | None:
        if self.windows is None:
            return None
        return {"histories": self.windows.state(), "were_short": self._windows_were_short}

    def load_windows(self, state: dict[str, Any] | None) -> None:
        if self.windows and state:
            self.windows.load(state["histories"])
            self._windows_were_short = state["were_short"]


def _as_lists(vectors: Floats) -> list[Any]:
    lists: list[Any] = vectors.tolist()
    gaps = np.isnan(vectors)
    for i in np.flatnonzero(gaps.any(axis=1)).tolist():
        lists[i] = None if gaps[i].all() else [value if value == value else None for value in lists[i]]
    return lists
