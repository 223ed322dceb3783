"""A River or Tailrace estimator, trained on the examples of all partitions as if they were one."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.models.columns import shape_inputs, tape_of
from tailrace.models.examples import ExampleSet
from tailrace.models.model_set import ModelSet
from tailrace.models.retrained.base import Frozen, Texts
from tailrace.models.table import Table
from tailrace.models.vocabulary import hashes_of, vocabulary_for
from tailrace.topology import Topology
from tailrace.training.jobs import JobFailed

STEPS_PER_TAPE = 4_096


class StreamModel(Frozen):
    can_go_on = True

    def __init__(self, topology: Topology) -> None:
        """The topology's one member is the model."""
        self._topology = topology

    def _build(self, words: dict[str, list[str]]) -> None:
        features, self._table = self._topology.features, Table()
        shape_inputs(self._table, features)
        self._vocabularies = {
            name: vocabulary_for(features, name, words.get(name, ())) for name in features.categories
        }
        self._members = ModelSet(self._topology, self._table, self._vocabularies, self.classes)
        self._members.widen(len(self.classes))

    def fit(self, examples: ExampleSet) -> None:
        self.classes, self.label_range = examples.classes(self._topology.task), (np.inf, -np.inf)
        self._build({})
        self.go_on(examples)

    def go_on(self, examples: ExampleSet) -> None:
        """Predict each row at its time and learn it when its label came, so that label history is honest."""
        self.cutoff_ms = int(examples.known_ms.max())
        examples = examples[examples.targets(self.classes) >= 0] if self.classes else examples
        targets, slots = examples.targets(self.classes), self._table.take(len(examples))
        self.label_range = (min(self.label_range[0], targets.min()), max(self.label_range[1], targets.max()))
        self._table["numbers"][slots] = examples.numbers
        self._table["hashes"][slots] = hashes_of(self._vocabularies, examples.texts.T.tolist(), len(slots))
        for j, vocabulary in enumerate(self._vocabularies.values()):
            self._table["categories"][slots, j] = vocabulary.encode(examples.texts[:, j].tolist())[0]
        order = np.argsort(np.concatenate([examples.times_ms, examples.known_ms]), kind="stable")
        rows, labels = (
            np.tile(slots, 2)[order],
            np.concatenate([np.full(len(slots), np.nan), targets])[order],
        )
        member = self._members.members[0]
        with getattr(member.player, "offline", nullcontext)():
            for start in range(0, len(rows), STEPS_PER_TAPE):
                steps = slice(start, start + STEPS_PER_TAPE)
                error = self._play(rows[steps], labels[steps])
                if member.health.failures > len(examples) / 2:
                    raise JobFailed(error or "it fails on most rows")
        self._table.release(slots)

    def _play(self, rows: Ints, labels: Floats) -> str | None:
        tape = tape_of(self._table, rows, labels)
        self._members.vote(tape, 0, 0, rows)
        self._members.combine(tape)
        errors: dict[int, str] = getattr(self._members.members[0].player, "errors", {})
        return next(iter(errors.values()), None)

    def _predict(self, numbers: Floats, texts: Texts) -> Floats:
        table = self._table
        slots = table.take(len(numbers))
        table["numbers"][slots] = numbers
        table["hashes"][slots] = hashes_of(self._vocabularies, texts, len(slots))
        for j, vocabulary in enumerate(self._vocabularies.values()):
            table["categories"][slots, j] = vocabulary.look_up(texts[j])
        self._play(slots, np.full(len(slots), np.nan))
        table.release(slots)
        return np.where(table["weights"][slots].any(axis=1, keepdims=True), table["served"][slots], np.inf)

    def __getstate__(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("_topology", "classes", "label_range", "cutoff_ms")}
        words = {name: vocabulary.words for name, vocabulary in self._vocabularies.items()}
        return {"plain": plain, "words": words, "members": self._members.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["plain"])
        self._build(state["words"])
        self._members.load(state["members"])
