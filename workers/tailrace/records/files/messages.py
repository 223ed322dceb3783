"""A file's rows and labels as Kafka records. A row's record holds only what the topology reads from it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from tailrace.errors import ConfigError, DataError
from tailrace.records.blocks import NO_TIME
from tailrace.records.columns import Columns
from tailrace.records.files.blocks import keys_of, label_values, refused_records
from tailrace.records.files.cells import as_list
from tailrace.records.files.checks import input_column, iso_times
from tailrace.records.files.datafile import DataFile
from tailrace.records.files.formats import place_word
from tailrace.topology import Topology

Value = bytes | Callable[[int], bytes]
"""A label whose time field must follow the rows' Kafka timestamps is finished with its own."""


class Outgoing(NamedTuple):
    is_label: bool
    key: bytes | None
    value: Value
    is_bad: bool


def check_topology(topology: Topology) -> None:
    features, labels = topology.features, topology.labels
    if features.uses_registry or labels.uses_registry:
        raise ConfigError(
            "feed writes JSON with text keys, and this topology reads another format. "
            "Feed a copy of it without format and key_format, under other topic names."
        )
    if features.time_field and not labels.time_field:
        raise ConfigError(
            f"Rows would keep the file's times, in {features.time_field!r}, while labels took today's from "
            "Kafka, so every label would be late. Set labels.time_field too; with --delay the file needs "
            "no such column."
        )
    if labels.time_field and labels.time_field == features.id_field:
        raise ConfigError(
            f"A label's record cannot hold both its row's id and its own time in {labels.time_field!r}. "
            "Give labels.time_field another name."
        )


def check_publishable(data: DataFile) -> None:
    """A time that is also an input or the id is sent as it is, so a worker must read it as we did."""
    check_topology(data.layout.topology)
    features = data.layout.topology.features
    name = features.time_field
    if not name or (name not in features.fields and name != features.id_field):
        return
    for table in data.features:
        table = table.filter(table["refused"].is_null())
        values = as_list(table["id" if name == features.id_field else input_column(name)])
        times_ms = Columns().times_ms(name, values, features.time_unit)
        for i in np.flatnonzero(times_ms != table["rank"].to_numpy())[:1].tolist():
            fix = "Write it in ISO 8601" if times_ms[i] == NO_TIME else "Set features.time_unit"
            raise DataError(
                f"{data.path}: {place_word(data.path)} {table['line'][i]}: column {name!r} is more than the "
                f"row's time, so it is sent as it is, and a worker would not read {values[i]!r} rightly. "
                f"{fix}."
            )


def messages(data: DataFile) -> Iterator[Outgoing]:
    topology = data.layout.topology
    for span in data.spans(for_merge=True):
        rows = _outgoing(False, span.rows, _row_values(span.rows, topology))
        labels = _outgoing(True, span.labels, _label_values(span.labels, topology))
        for is_label in span.is_label.tolist():
            yield next(labels if is_label else rows)


def _outgoing(is_label: bool, table: pa.Table, values: list[Value]) -> Iterator[Outgoing]:
    refused = refused_records(table)
    for i, (key, value) in enumerate(zip(keys_of(table), values, strict=True)):
        reason, value = refused.get(i, (None, value))
        yield Outgoing(is_label, key, value, reason is not None)


def _row_values(table: pa.Table, topology: Topology) -> list[Value]:
    features = topology.features
    columns = {name: as_list(table[input_column(name)]) for name in features.fields}
    if features.id_field:
        columns[features.id_field] = as_list(table["id"])
    if features.time_field and features.time_field not in columns:
        columns[features.time_field] = iso_times(table["rank"].to_numpy())
    return list(map(orjson.dumps, _objects(columns)))


def _label_values(table: pa.Table, topology: Topology) -> list[Value]:
    features, labels = topology.features, topology.labels
    columns = {labels.field: as_list(table["written"]) if labels.map else label_values(table, topology.task)}
    if features.id_field:
        columns[features.id_field] = as_list(table["id"])
    if labels.time_field and not features.time_field:
        return [partial(_with_time, label, labels.time_field) for label in _objects(columns)]
    if labels.time_field:
        columns[labels.time_field] = iso_times(table["rank"].to_numpy())
    return list(map(orjson.dumps, _objects(columns)))


def _objects(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row)) for row in zip(*columns.values(), strict=True)]  # noqa: B905 (it is slow)


def _with_time(label: dict[str, Any], time_field: str, time_ms: int) -> bytes:
    return orjson.dumps(label | {time_field: iso_times(np.array([time_ms]))[0]})
