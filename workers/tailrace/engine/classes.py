"""Numbers the classes of a multiclass task in order of first use, up to a cap."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.events import LABEL, Events
from tailrace.engine.run import RunSteps
from tailrace.parts import Part, Stored
from tailrace.records.blocks import NO_TIME, Reject
from tailrace.topology import Topology
from tailrace.topology.values import Class, class_name


class Classes(Part, kind="classes"):
    """The classes of a multiclass task, which have two numbers each.

    The join carries the one that a class got when its first label arrived. The models get a code, given
    when it is first learned, so that no prediction can name a class whose label is still held back.
    """

    def __init__(self, topology: Topology, learned: list[Class]) -> None:
        """It adds to `learned`, which is the models' list of classes."""
        self._most = topology.labels.max_classes
        self._default: Any = topology.default_label
        self._learned = learned
        self._arrived: list[Class] = []
        self._numbers: dict[str, int] = {}
        self._codes = np.full(self._most, -1)

    def _admit(self, label: Class) -> float:
        name = _name_of(label)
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
            labels.rejects[i] = Reject(reason, class_name(labels.labels[i]), labels.ids[i])
            labels.ids[i] = None
        times_ms = events.times_ms.copy()
        times_ms[np.flatnonzero(events.kinds == LABEL)[refused]] = NO_TIME
        return replace(events, times_ms=times_ms, labels=labels), numbers

    def encode(self, steps: RunSteps) -> list[int]:
        """Turn the steps' labels into codes. Return the positions at which a class is first learned."""
        numbers = steps.labels[steps.learned].astype(np.int64)
        firsts = []
        for i in np.flatnonzero(self._codes[numbers] < 0).tolist():
            if self._codes[numbers[i]] < 0:
                self._codes[numbers[i]] = len(self._learned)
                self._learned.append(self._arrived[numbers[i]])
                firsts.append(int(steps.learned[i]))
        steps.labels[steps.learned] = self._codes[numbers]
        return firsts

    def numbers_of(self, labels: Iterable[Class]) -> Floats:
        """A new class gets the next number, or infinity if there is no room for it."""
        return np.array(list(map(self._admit, labels)), np.float64)

    def codes_of(self, labels: Iterable[Class]) -> Ints:
        """For classes that another partition has learned. One for which there is no room gets -1."""
        codes = []
        for number in self.numbers_of(labels).tolist():
            if number < self._most and self._codes[int(number)] < 0:
                self._codes[int(number)] = len(self._learned)
                self._learned.append(self._arrived[int(number)])
            codes.append(self._codes[int(number)] if number < self._most else -1)
        return np.array(codes, np.int64)

    @property
    def default_number(self) -> float:
        """NaN if there is no default, and infinity if there is no room for its class."""
        return np.nan if self._default is None else self._admit(self._default)

    @property
    def arrived(self) -> Stored[list[Class]]:
        return self._arrived

    @arrived.setter
    def arrived(self, arrived: list[Class]) -> None:
        """The models' classes must have been loaded first."""
        self._arrived = []
        self._numbers = {}
        for label in arrived:
            self._admit(label)
        for code, label in enumerate(self._learned):
            self._codes[int(self._admit(label))] = code


def count_distinct(labels: Iterable[Class]) -> int:
    return len(set(map(_name_of, labels)))


def _name_of(label: Class) -> str:
    return str(int(label)) if isinstance(label, bool) else str(label)  # To River, true is 1.
