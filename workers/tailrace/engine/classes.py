"""Numbers the classes of a multiclass task in order of first use, up to a cap."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.events import LABEL, Events
from tailrace.records.blocks import NO_TIME, Reject
from tailrace.topology.values import Class, class_name


class Classes:
    """The classes of a multiclass task, which have two numbers each.

    The join carries the one that a class got when its first label arrived. The models get a code, given
    when it is first learned, so that no prediction can name a class whose label is still held back.
    """

    def __init__(self, most: int, default: Any) -> None:
        self._most, self._default = most, default
        self.learned: list[Class] = []
        self._arrived: list[Class] = []
        self._numbers: dict[str, int] = {}
        self._codes = np.full(most, -1)

    def _admit(self, label: Class) -> float:
        name = str(int(label)) if isinstance(label, bool) else str(label)  # To River, true is 1.
        if name not in self._numbers and len(self._arrived) < self._most:
            self._numbers[name] = len(self._arrived)
            self._arrived.append(label)
        return self._numbers.get(name, np.inf)

    def number(self, events: Events) -> tuple[Events, Floats]:
        """Return the events, with the labels of classes past the cap as rejects, and the labels' numbers."""
        labels = events.labels
        numbers = np.array(
            [
                np.nan if label is None or row_id is None else self._admit(label)
                for row_id, label in zip(labels.ids, labels.labels, strict=True)
            ],
            dtype=np.float64,
        )
        refused = np.flatnonzero(np.isinf(numbers))
        if not len(refused):
            return events, numbers
        labels = replace(labels, ids=list(labels.ids), rejects=list(labels.rejects))
        reason = f"the label is a new class, and there are {self._most} already. See labels.max_classes"
        for i in refused.tolist():
            labels.ids[i], labels.rejects[i] = (
                None,
                Reject(reason, class_name(labels.labels[i]), labels.ids[i]),
            )
        times_ms = events.times_ms.copy()
        times_ms[np.flatnonzero(events.kinds == LABEL)[refused]] = NO_TIME
        return replace(events, times_ms=times_ms, labels=labels), numbers

    def encode(self, numbers: Ints) -> tuple[Ints, list[int]]:
        """Return the codes, and where among the numbers a class is learned for the first time."""
        firsts = []
        for i in np.flatnonzero(self._codes[numbers] < 0).tolist():
            if self._codes[numbers[i]] < 0:
                self._codes[numbers[i]] = len(self.learned)
                self.learned.append(self._arrived[numbers[i]])
                firsts.append(i)
        return self._codes[numbers], firsts

    def state(self) -> dict[str, Any]:
        return {"arrived": self._arrived, "learned": self.learned}

    @property
    def default_number(self) -> float:
        """NaN if there is no default, and infinity if there is no room for its class."""
        return np.nan if self._default is None else self._admit(self._default)

    def load(self, state: dict[str, Any]) -> None:
        self._arrived, self._numbers = [], {}
        for label in state["arrived"]:
            self._admit(label)
        self.encode(np.array([self._admit(label) for label in state["learned"]], dtype=np.int64))
