"""Turns raw records into checked columns. Whatever the bytes, a record is accepted or refused, alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.compiled import Ints
from tailrace.records.blocks import NO_TIME, FeatureBlock, LabelBlock, Reject
from tailrace.records.columns import Columns
from tailrace.records.documents import Documents
from tailrace.topology.model import Features, Labels, Topology

LONGEST_ID = 1_024
REJECTED_VALUE_BYTES = 1_000
FURTHEST_AHEAD_MS = 3_600_000


class RawRecords(NamedTuple):
    """Consecutive records of one partition of one topic."""

    offsets: Ints
    timestamps_ms: Ints
    keys: list[bytes | None]
    values: list[bytes | None]


class Decoder:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._numbers = topology.features.numbers
        self._categories = topology.features.categories
        self._spellings = topology.labels.spellings
        features, labels = topology.features, topology.labels
        self._rows = Documents([*features.fields, features.id_field, features.time_field])
        self._labels = Documents([labels.field, features.id_field, labels.time_field], labels.field)

    def features(self, raw: RawRecords, now_ms: int) -> FeatureBlock:
        settings, columns = self._topology.features, Columns()
        fields, tombstones = self._rows.read(raw.values, columns)
        if settings.id_field:
            ids = columns.texts(settings.id_field, fields[settings.id_field], LONGEST_ID)
            no_id = f"field {settings.id_field!r} is missing, so the row has no id"
        else:
            ids, no_id = _key_texts(raw.keys), "the record has no key, so it has no id. See features.id_field"
        _check_ids(raw.keys, ids, no_id, columns)
        times_ms = _times_ms(raw, fields, settings, now_ms, columns)
        numbers = columns.numbers(self._numbers, [fields[name] for name in self._numbers], len(ids))
        texts = [columns.texts(name, fields[name]) for name in self._categories]
        categories: list[Sequence[str | None]] = list(zip(*texts, strict=True)) if texts else [()] * len(ids)
        for i in tombstones:
            ids[i], times_ms[i] = None, NO_TIME
            columns.faults.pop(i, None)
        rejects = _refuse(raw, columns, ids, times_ms)
        return FeatureBlock(raw.offsets, times_ms, raw.keys, ids, rejects, numbers, categories)

    def labels(self, raw: RawRecords, now_ms: int) -> LabelBlock:
        settings, columns = self._topology.labels, Columns()
        fields, tombstones = self._labels.read(raw.values, columns)
        ids = _key_texts(raw.keys)
        if id_field := self._topology.features.id_field:
            # A tombstone or a bare scalar has only its key to name its row.
            named = columns.texts(id_field, fields[id_field], LONGEST_ID)
            ids = [in_value or in_key for in_value, in_key in zip(named, ids, strict=True)]
        no_id = f"the record has no key{f' and no field {id_field!r}' if id_field else ''}, so it has no id"
        _check_ids(raw.keys, ids, no_id, columns)
        unnamed = set(columns.faults)
        times_ms = _times_ms(raw, fields, settings, now_ms, columns)
        values = fields[settings.field]
        labels = columns.labels(settings.field, values, self._topology.task, self._spellings)
        for i in set(tombstones) - unnamed:
            labels[i] = None
            columns.faults.pop(i, None)
        rejects = _refuse(raw, columns, ids, times_ms)
        return LabelBlock(raw.offsets, times_ms, raw.keys, ids, rejects, labels)


def _key_texts(keys: list[bytes | None]) -> list[str | None]:
    return [key.decode("utf-8", "backslashreplace") if key else None for key in keys]


def _check_ids(keys: list[bytes | None], ids: list[str | None], no_id: str, columns: Columns) -> None:
    if all(ids) and max(map(len, filter(None, keys)), default=0) <= LONGEST_ID:
        return
    for i, key in enumerate(keys):
        if ids[i] is None:
            columns.faults.setdefault(i, no_id)
        elif key and len(key) > LONGEST_ID:
            columns.faults.setdefault(i, f"the key is longer than {LONGEST_ID} bytes")


def _times_ms(
    raw: RawRecords, fields: dict[str, list[Any]], side: Features | Labels, now_ms: int, columns: Columns
) -> Ints:
    stamped_ms = np.where(raw.timestamps_ms < 0, now_ms, raw.timestamps_ms)
    if side.time_field:
        times_ms = columns.times_ms(side.time_field, fields[side.time_field], side.time_unit)
        ahead = times_ms > np.minimum(stamped_ms, now_ms) + FURTHEST_AHEAD_MS
        fault = f"field {side.time_field!r} lies more than an hour in the future"
    else:
        times_ms = stamped_ms
        ahead = times_ms > now_ms + FURTHEST_AHEAD_MS
        fault = "the Kafka timestamp lies more than an hour in the future"
    for i in np.flatnonzero(ahead).tolist():
        columns.faults.setdefault(i, fault)
        times_ms[i] = NO_TIME
    return times_ms


def _refuse(raw: RawRecords, columns: Columns, ids: list[str | None], times_ms: Ints) -> list[Reject | None]:
    rejects: list[Reject | None] = [None] * len(ids)
    for i, reason in columns.faults.items():
        start = (raw.values[i] or b"")[:REJECTED_VALUE_BYTES]
        rejects[i] = Reject(reason, start.decode("utf-8", "backslashreplace"), ids[i])
        ids[i], times_ms[i] = None, NO_TIME
    return rejects
