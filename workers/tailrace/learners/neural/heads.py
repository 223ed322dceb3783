"""What a network's outputs mean: a unit for each class, or for each class of each task."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tailrace.compiled import Floats, Ints
from tailrace.learners.neural.device import device
from tailrace.learners.neural.inputs import Inputs, Standardiser
from tailrace.learners.neural.kernels import answer, decode, find_units
from tailrace.learners.neural.memory import Batch
from tailrace.learners.neural.tensors import tensor_of
from tailrace.parts import Part, Stored

MOST_UNITS = 1_000
NEVER = -1e9
"""The logit of a unit that is ruled out."""
SQUARED_WITHIN = 2.0
"""In deviations of the label. A larger error counts by its size, which bounds a step."""


class Heads(Part, kind="heads"):
    """Units are given out in order of first need. Unless `by_task`, all rows are of task 0."""

    labels: Stored[Standardiser]

    def __init__(self, task: str, by_task: bool, scale: bool) -> None:
        self.classify, self._binary, self.by_task = task != "regression", task == "binary", by_task
        self.labels = Standardiser(1, [], scale and not self.classify)
        self._scaled, self._device = Inputs(self.labels, 1, 0, 0), device()
        self.assign([])

    def assign(self, meanings: Any) -> None:
        """Say of each unit which task and class it answers for."""
        self._meanings = np.array(meanings, np.int64).reshape(-1, 2)
        self.tasks, self.n_units = self._meanings[:, 0], len(self._meanings)
        self.n_classes = int(self._meanings[:, 1].max(initial=0)) + 1

    def units_of(self, tasks: Ints, labels: Floats) -> tuple[Ints, bool]:
        """Return each row's unit, or -1, and whether all rows have one."""
        units = np.empty(len(labels), np.int64)
        return units, find_units(tasks, labels, self._meanings, self.classify, units)

    def needed(self, tasks: Ints, labels: Floats) -> list[tuple[int, ...]]:
        """The meaning of each unit that there would be with these rows."""
        rows = zip(tasks.tolist(), labels.tolist(), strict=True)
        pairs = [(task, int(label) if self.classify else 0) for task, label in rows]
        if self._binary:
            pairs = [(task, label) for task, _ in pairs for label in (0, 1)]
        return list(dict.fromkeys([*map(tuple, self._meanings.tolist()), *pairs]))[:MOST_UNITS]

    def targets(self, batch: Batch) -> Tensor:
        if not self.classify:
            return self._scaled(batch.labels[:, np.newaxis], np.empty((batch.size, 0), np.int32))[:, 0]
        units = torch.from_numpy(batch.units)
        return units if self._device == "cpu" else units.to(self._device)

    def in_use(self, outputs: Tensor) -> Tensor:
        return outputs if outputs.shape[1] == self.n_units else outputs[:, : self.n_units]

    def allowed(self, tasks: Ints) -> Tensor:
        """[row, unit]"""
        return tensor_of(tasks[:, np.newaxis] == self.tasks, self._device)

    def loss(self, outputs: Tensor, batch: Batch, reduction: str = "mean") -> Tensor:
        outputs, targets = self.in_use(outputs), self.targets(batch)
        if not self.classify:
            own = outputs.gather(1, tensor_of(batch.units[:, None], self._device))[:, 0]
            return functional.huber_loss(own, targets, reduction=reduction, delta=SQUARED_WITHIN)
        if self.by_task:
            outputs = outputs.masked_fill(~self.allowed(self.tasks[batch.units]), NEVER)
        return functional.cross_entropy(outputs, targets, reduction=reduction)

    def answer(self, outputs: Tensor, tasks: Ints, answers: Floats) -> None:
        """Fill [row, class or number] from the first rows of `outputs`."""
        scores = (outputs if self._device == "cpu" else outputs.cpu()).numpy()
        if (
            scores.shape[0] < len(answers)
            or scores.shape[1] < self.n_units
            or answers.shape[1] < self.n_classes
        ):
            raise ValueError(f"outputs of shape {scores.shape} do not answer {len(answers)} rows")
        answer(scores, tasks, self._meanings, self.classify, answers)
        if not self.classify:
            decode(answers, self.labels.scale, self.labels.widest)

    @property
    def _units(self) -> Stored[Ints]:
        return self._meanings

    @_units.setter
    def _units(self, meanings: Ints) -> None:
        self.assign(meanings)
