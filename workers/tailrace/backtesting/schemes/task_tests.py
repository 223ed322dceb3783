"""Tests a partition on the held-out rows of every task, whenever a task ends.

A copy that is restored from the partition's state takes the test. So it changes nothing, even in a model
that learns from the rows that it predicts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tailrace.backtesting.result import Continual
from tailrace.backtesting.schemes.task_plan import TaskPlan, best_constant, held_out
from tailrace.backtesting.sources.source import selected
from tailrace.compiled import Floats
from tailrace.engine.events import LABEL, ROW, Events
from tailrace.engine.partition import Partition
from tailrace.engine.run import Run
from tailrace.errors import ConfigError
from tailrace.evaluation.formulas import continual_metrics
from tailrace.evaluation.scored import calls_of
from tailrace.packing import pack, unpack
from tailrace.records.blocks import LabelBlock
from tailrace.topology.values import class_name


class TaskTests:
    def __init__(self, plan: TaskPlan, number: int, partition: Partition) -> None:
        self._plan, self._exam, self._partition = plan, plan.exams[number], partition
        self._starts = {} if plan.mixed else self._exam.starts
        self._hits: list[Floats] = []
        self.held_out = 0

    def around(self, events: Events) -> Iterator[Events]:
        """Yield the events without the held-out ones. Each part must be applied before the next is taken."""
        offsets, positions, start = events.features.offsets, np.flatnonzero(events.kinds == ROW), 0
        for row in np.flatnonzero(np.isin(offsets, list(self._starts))).tolist():
            yield from self._learnable(events[start : positions[row]])
            self._test_until(self._starts[int(offsets[row])])
            start = positions[row]
        yield from self._learnable(events[start:])

    def finish(self) -> Floats:
        """The right answers, as [test, served or sub-model, task]."""
        self._test_until(1 if self._plan.mixed else len(self._plan.names))
        return np.array(self._hits)

    def _learnable(self, events: Events) -> Iterator[Events]:
        keep = np.ones(len(events), np.bool_)
        for kind, block in ((ROW, events.features), (LABEL, events.labels)):
            keep[events.kinds == kind] = ~held_out(block.ids, self._plan.test_share)
        self.held_out += int(np.count_nonzero(~keep))
        if keep.any():
            yield selected(events, keep)

    def _test_until(self, tests: int) -> None:
        """A partition that had no row of some task stands after it as it did before."""
        if (due := tests - len(self._hits)) > 0:
            self._hits += [self._test()] * due

    def _test(self) -> Floats:
        exam, original = self._exam, self._partition
        hits = np.zeros((len(self._plan.names), 1 + len(original.models.sub_models)))
        if len(exam.rows):
            copy = _copy_of(original)
            asked = Events.interleave(np.zeros(len(exam.rows), np.bool_), exam.rows, LabelBlock.empty())
            # The clock stands still: a later time would end waits, and the copy would learn their defaults.
            still = replace(asked, times_ms=np.full(len(asked), max(copy.join.clock_ms, 0)))
            runs: list[Run] = []
            copy.on_run = runs.append
            answers = copy.apply(still).outputs.predictions.answers
            decisions = copy.table["decisions"][runs[0].steps.slots[runs[0].steps.predicted]]
            said = np.concatenate([answers.served[:, np.newaxis], answers.votes[:, :-1]], axis=1)
            codes = {class_name(known): code for code, known in enumerate(copy.classes)}
            truths = np.array([codes.get(label, np.nan) for label in exam.labels])
            np.add.at(hits, exam.tasks, calls_of(said, decisions) == truths[:, np.newaxis])
        return hits.T


def _copy_of(partition: Partition) -> Partition:
    copy = Partition(partition.topology)
    try:
        state = unpack(pack(partition.state()))
    except Exception as error:
        raise ConfigError(
            f"Tasks are tested on a copy of the models, and one cannot be saved: {error}."
        ) from None
    copy.load(state)
    for name, cause in copy.lost.items():
        raise ConfigError(f"models.{name}: tasks are tested on a copy, and it cannot be restored: {cause}.")
    return copy


def pooled_tests(
    plan: TaskPlan, hits: Sequence[Floats], sub_models: Sequence[str], is_input: bool
) -> Continual:
    rows = np.bincount(np.concatenate([exam.tasks for exam in plan.exams]), minlength=len(plan.names))
    served, *members = (np.sum(hits, axis=0) / np.maximum(rows, 1)).transpose(1, 0, 2)
    return Continual(
        field=plan.field,
        is_input=is_input,
        tasks=plan.names,
        starts=[] if plan.mixed else plan.starts_ms,
        test_rows=rows.tolist(),
        matrix=served.tolist(),
        metrics=continual_metrics(served),
        best_constant=best_constant(plan),
        members={name: continual_metrics(matrix) for name, matrix in zip(sub_models, members, strict=True)},
    )
