"""Turns raw records into checked columns. Whatever the bytes, a record is accepted or refused, alone."""

import json
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from tailrace.compiled import Ints
from tailrace.records.blocks import NO_TIME, FeatureBlock, LabelBlock, Reject
from tailrace.records.columns import Columns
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

    def features(self, raw: RawRecords, now_ms: int) -> FeatureBlock:
        settings, columns = self._topology.features, Columns()
        documents, tombstones = parse_values(raw.values, columns, bare_field=None)
        if settings.id_field:
            ids = columns.texts(settings.id_field, field_values(documents, settings.id_field), LONGEST_ID)
            no_id = f"field {settings.id_field!r} is missing, so the row has no id"
        else:
            ids, no_id = _key_texts(raw.keys), "the record has no key, so it has no id. See features.id_field"
        _check_ids(raw.keys, ids, no_id, columns)
        times_ms = _times_ms(raw, documents, settings, now_ms, columns)
        numbers = columns.numbers(
            self._numbers, [field_values(documents, name) for name in self._numbers], len(ids)
        )
        texts = [columns.texts(name, field_values(documents, name)) for name in self._categories]
        categories: list[Sequence[str | None]] = list(zip(*texts, strict=True)) if texts else [()] * len(ids)
        for i in tombstones:
            ids[i], times_ms[i] = None, NO_TIME
            columns.faults.pop(i, None)
        rejects = _refuse(raw, columns, ids, times_ms)
        return FeatureBlock(raw.offsets, times_ms, raw.keys, ids, rejects, numbers, categories)

    def labels(self, raw: RawRecords, now_ms: int) -> LabelBlock:
        settings, columns = self._topology.labels, Columns()
        documents, tombstones = parse_values(raw.values, columns, bare_field=settings.field)
        ids = _key_texts(raw.keys)
        if id_field := self._topology.features.id_field:
            # A tombstone or a bare scalar has only its key to name its row.
            named = columns.texts(id_field, field_values(documents, id_field), LONGEST_ID)
            ids = [in_value or in_key for in_value, in_key in zip(named, ids, strict=True)]
        no_id = f"the record has no key{f' and no field {id_field!r}' if id_field else ''}, so it has no id"
        _check_ids(raw.keys, ids, no_id, columns)
        unnamed = set(columns.faults)
        times_ms = _times_ms(raw, documents, settings, now_ms, columns)
        values = field_values(documents, settings.field)
        labels = columns.labels(settings.field, values, self._topology.task, self._spellings)
        for i in set(tombstones) - unnamed:
            labels[i] = None
            columns.faults.pop(i, None)
        rejects = _refuse(raw, columns, ids, times_ms)
        return LabelBlock(raw.offsets, times_ms, raw.keys, ids, rejects, labels)


def parse_values(
    values: list[bytes | None], columns: Columns, bare_field: str | None
) -> tuple[list[dict[str, Any]], list[int]]:
    """Return an object for each value, empty if there is none, and where the tombstones are."""
    documents: list[Any]
    try:
        documents = list(map(orjson.loads, values))  # type: ignore[arg-type]
    except orjson.JSONDecodeError:
        documents = [_parse_one(i, value, columns) for i, value in enumerate(values)]
    tombstones = []
    if set(map(type, documents)) != {dict}:
        for i, document in enumerate(documents):
            if isinstance(document, dict):
                continue
            documents[i] = {}
            if document is None:
                tombstones.append(i)
            elif bare_field:
                documents[i] = {bare_field: document}
            else:
                columns.faults[i] = "the value is not a JSON object"
    return documents, tombstones


def _parse_one(i: int, value: bytes | None, columns: Columns) -> object:
    if value is None:
        return None
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        try:
            # Python's own producers write NaN and Infinity. Reading them lets us name the field.
            return json.loads(value)
        except (ValueError, RecursionError):
            columns.faults[i] = f"the value is not valid JSON: {error.msg}"
            return {}


def field_values(documents: list[dict[str, Any]], path: str) -> list[Any]:
    """One field of every document. A key that has the dots in it wins over nested values."""
    values = list(map(dict.get, documents, repeat(path)))
    if "." not in path or None not in values:
        return values
    nested: list[Any] = documents
    for key in path.split("."):
        try:
            nested = list(map(dict.get, nested, repeat(key)))
        except TypeError:
            nested = [parent.get(key) if isinstance(parent, dict) else None for parent in nested]
    return [inner if flat is None else flat for flat, inner in zip(values, nested, strict=True)]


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
    raw: RawRecords, documents: list[dict[str, Any]], side: Features | Labels, now_ms: int, columns: Columns
) -> Ints:
    stamped_ms = np.where(raw.timestamps_ms < 0, now_ms, raw.timestamps_ms)
    if side.time_field:
        times_ms = columns.times_ms(side.time_field, field_values(documents, side.time_field), side.time_unit)
        ahead = times_ms > stamped_ms + FURTHEST_AHEAD_MS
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
        rejects[i] = Reject(reason, start.decode("utf-8", "backslashreplace"))
        ids[i], times_ms[i] = None, NO_TIME
    return rejects
