"""Codes for category values and for classes. Both count up in order of first use, up to a cap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.compiled import Codes
from tailrace.engine.events import LABEL, Events
from tailrace.records.blocks import NO_TIME, Reject
from tailrace.topology.values import Class, class_name

MISSING = -1


class Vocabulary:
    """The values of one category field."""

    def __init__(self, most: int, words: Sequence[str] = (), overflowed: int = 0) -> None:
        self._most = most
        self.words = list(words)
        self.overflowed = overflowed
        """How many values found the vocabulary full."""
        self._codes: dict[str | None, int] = {None: MISSING, **{word: n for n, word in enumerate(words)}}

    def encode(self, values: Sequence[str | None]) -> tuple[Codes, list[int]]:
        """Return the codes, and where in `values` the vocabulary overflowed."""
        codes: list[Any] = list(map(self._codes.get, values))
        overflowed = []
        if None in codes:
            for i, value in enumerate(values):
                if value is not None and value not in self._codes and len(self.words) < self._most:
                    self._codes[value] = len(self.words)
                    self.words.append(value)
                if value not in self._codes:
                    overflowed.append(i)
                codes[i] = self._codes.get(value, MISSING)
        self.overflowed += len(overflowed)
        return np.array(codes, dtype=np.int32), overflowed


class Classes:
    """The classes of a multiclass task. One gets its code only when it is first learned, so that
    no prediction can name a class whose label has not been joined yet."""

    def __init__(self, most: int, default: Any) -> None:
        self._most = most
        self.learned: list[Class] = []
        self._codes: dict[str, int] = {}
        self._admitted = set() if default is None else {class_name(default)}

    def admit(self, events: Events) -> Events:
        """Return the events with the labels of classes past the cap turned into rejects."""
        labels, refused = events.labels, []
        for i, label in enumerate(labels.labels):
            if label is not None and labels.ids[i] is not None and class_name(label) not in self._admitted:
                if len(self._admitted) < self._most:
                    self._admitted.add(class_name(label))
                else:
                    refused.append(i)
        if not refused:
            return events
        labels = replace(labels, ids=list(labels.ids), rejects=list(labels.rejects))
        reason = f"the label is a new class, and there are {self._most} already. See labels.max_classes"
        for i in refused:
            labels.ids[i], labels.rejects[i] = None, Reject(reason, class_name(labels.labels[i]))
        times_ms = events.times_ms.copy()
        times_ms[np.flatnonzero(events.kinds == LABEL)[refused]] = NO_TIME
        return replace(events, times_ms=times_ms, labels=labels)

    def encode(self, labels: list[Class]) -> tuple[list[int], list[int]]:
        """Return the codes, and where in `labels` a class is learned for the first time."""
        codes, firsts = [], []
        for i, label in enumerate(labels):
            codes.append(self._codes.setdefault(class_name(label), len(self.learned)))
            if codes[-1] == len(self.learned):
                self.learned.append(label)
                firsts.append(i)
        return codes, firsts

    def state(self) -> dict[str, Any]:
        return {"learned": self.learned, "admitted": sorted(self._admitted)}

    def load(self, state: dict[str, Any]) -> None:
        self.encode(state["learned"])
        self._admitted = set(state["admitted"])
