"""Shuffles a table by a seed, and cuts it into tasks."""

from dataclasses import replace

import numpy as np

from tailrace.compiled import Ints
from tailrace.errors import ConfigError, DataError
from tailrace.experiments.definition import MOST_ROWS, DataSet, Tasks
from tailrace.experiments.tables import UNORDERED, DataTable, with_noise
from tailrace.topology.values import as_class

ID = "_row"
"""An image keeps its id in every task, so one that is held out is never learned in any form."""
HALF_TURN_DEGREES = 180


def arranged(table: DataTable, data: DataSet, key: str, seed: int) -> DataTable:
    random = np.random.default_rng([seed, 2])
    if data.use in UNORDERED if data.shuffle is None else data.shuffle:
        table = table[random.permutation(len(table))]
    table = table[: data.rows]
    table = table.having({ID: np.arange(len(table))})
    if data.noise:
        table = with_noise(table, data.noise, random)
    if not (tasks := data.tasks) or tasks.by == "field":
        return table
    if tasks.field in table.columns:
        raise ConfigError(f"{key}.tasks.field: the data has a column {tasks.field!r}. Choose another name.")
    if tasks.by in ("classes", "position"):
        by_position = np.arange(len(table)) * tasks.count // len(table)
        numbers = _by_class(table, tasks, key) if tasks.by == "classes" else by_position
        return table.having({tasks.field: numbers})[np.argsort(numbers, kind="stable")]

    if len(table) * tasks.count > MOST_ROWS:
        raise DataError(f"{key}: its tasks have over {MOST_ROWS:,} rows together. Give it fewer `rows`.")
    parts = [table]
    for n in range(1, tasks.count):
        turn = HALF_TURN_DEGREES * n / tasks.count
        parts.append(_rotated(table, turn, key) if tasks.by == "rotation" else _permuted(table, random, key))
    columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in table.columns}
    return replace(table, columns=columns | {tasks.field: np.arange(tasks.count).repeat(len(table))})


def mixed(table: DataTable, seed: int) -> DataTable:
    return table[np.random.default_rng([seed, 3]).permutation(len(table))]


def _by_class(table: DataTable, tasks: Tasks, key: str) -> Ints:
    """Numbers by their size, and then words. A row with no label goes with the first task."""
    try:
        labels = [as_class(label) for label in table.columns[table.label].tolist()]
    except ValueError as fault:
        raise DataError(f"{key}: a label {fault}.") from None
    classes = sorted({label for label in labels if label is not None}, key=lambda c: (isinstance(c, str), c))
    if len(classes) < tasks.count:
        raise DataError(f"{key}.tasks.count: {len(classes)} classes are too few for {tasks.count} tasks.")
    task_of = {label: n * tasks.count // len(classes) for n, label in enumerate(classes)}
    return np.array([0 if label is None else task_of[label] for label in labels], np.int64)


def _permuted(table: DataTable, random: np.random.Generator, key: str) -> DataTable:
    flat = {name: values.reshape(len(table), -1) for name, values in table.numbers.items()}
    if sum(widths := [values.shape[1] for values in flat.values()]) < 2:
        raise DataError(f"{key}.tasks.by: the data has fewer than two numbers to permute.")
    shuffled = np.hstack(list(flat.values()))[:, random.permutation(sum(widths))]
    parts = zip(flat, np.split(shuffled, np.cumsum(widths)[:-1], axis=1), strict=True)
    return table.having({name: part.reshape(table.columns[name].shape) for name, part in parts})


def _rotated(table: DataTable, degrees: float, key: str) -> DataTable:
    from scipy.ndimage import rotate

    if not (images := {name: values for name, values in table.numbers.items() if values.ndim == 3}):
        raise DataError(f"{key}.tasks.by: the data has no image to rotate.")
    return table.having(
        {name: rotate(v, degrees, (1, 2), reshape=False, order=1) for name, v in images.items()}
    )
