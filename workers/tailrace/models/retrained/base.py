"""A retrained model as a worker uses it: it answers rows, and no longer learns."""

import abc
import hashlib
import pickle
from collections.abc import Sequence
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from tailrace.compiled import Floats
from tailrace.models.guard import ABSURD
from tailrace.topology.values import Class, class_name

Texts = Sequence[Sequence[str | None]]
"""[category field][row]. Partitions have codes of their own, so a shared model takes the text."""


class Frozen(abc.ABC):
    classes: list[Class]
    """Empty for regression."""
    label_range: tuple[float, float]
    cutoff_ms: int
    """The latest time that it has seen anything of."""

    @abc.abstractmethod
    def _predict(self, numbers: Floats, texts: Texts) -> Floats:
        """[row, class or number]. A row's answer must not depend on the other rows."""

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        """A row on which the model raises, or answers absurdly, gets infinity."""
        try:
            answers = self._predict(numbers, texts)
        except Exception:
            if len(numbers) == 1:
                return np.full((1, len(self.classes) or 1), np.inf)
            # One by one, or which rows fail would depend on their company.
            return np.vstack(
                [self.predict(numbers[i : i + 1], [t[i : i + 1] for t in texts]) for i in range(len(numbers))]
            )
        low, high = self.label_range
        margin = ABSURD * max(abs(low), abs(high), 1.0)
        low, high = (0.0, 1.0 + 1e-6) if self.classes else (low - margin, high + margin)
        return np.where(((low <= answers) & (answers <= high)).all(axis=1, keepdims=True), answers, np.inf)

    def predict_for(self, classes: Sequence[Class], numbers: Floats, texts: Texts) -> Floats:
        """Answer in a partition's own classes. It abstains, with NaN, where it expects none of them."""
        answers = self.predict(numbers, texts)
        if not self.classes:
            return answers
        own = {class_name(known): k for k, known in enumerate(self.classes)}
        chances = np.zeros((len(answers), max(len(classes), 1)))
        for k, name in enumerate(map(class_name, classes)):
            if name in own:
                chances[:, k] = answers[:, own[name]]
        with np.errstate(invalid="ignore"):
            chances /= chances.sum(axis=1, keepdims=True)
        chances[np.isinf(answers[:, 0])] = np.inf
        return chances


class Loaded:
    """A model and its pickle, once for all the partitions of a process."""

    _by_digest: ClassVar[WeakValueDictionary[bytes, "Loaded"]] = WeakValueDictionary()

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model: Frozen = pickle.loads(data)
        if not isinstance(self.model, Frozen):
            raise TypeError("it is not a retrained model")

    @classmethod
    def of(cls, data: bytes) -> "Loaded":
        digest = hashlib.sha256(data).digest()
        loaded = cls._by_digest.get(digest) or cls(data)
        cls._by_digest[digest] = loaded
        return loaded
