"""Reads the fields that a topology names out of JSON values, as columns."""

import functools
import json
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec

from tailrace.records.columns import Columns

_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)


class Documents:
    """With a `bare_field`, a value that is a JSON scalar stands for an object with that one field."""

    def __init__(self, paths: Iterable[str | None], bare_field: str | None = None) -> None:
        self._paths = list(dict.fromkeys(filter(None, paths)))
        self._keys = list(dict.fromkeys([*self._paths, *(path.split(".")[0] for path in self._paths)]))
        self._bare_field = bare_field
        # Decoding into a struct skips the fields that nobody named, and builds no dict.
        self._struct = struct_of(tuple(self._keys))
        self._decode = msgspec.json.Decoder(self._struct | bool | int | float | str | list[Any] | None).decode

    def read(self, values: Sequence[bytes | None], checks: Columns) -> tuple[dict[str, list[Any]], list[int]]:
        """Return each path's column, with None for what is absent, and where the tombstones are."""
        try:
            documents = list(map(self._decode, values))  # type: ignore[arg-type]
        except _UNREADABLE:
            documents = [self._read_one(i, value, checks) for i, value in enumerate(values)]
        tombstones = []
        if set(map(type, documents)) != {self._struct}:
            tombstones = [i for i, document in enumerate(documents) if document is None]
            documents = [self._as_struct(i, document, checks) for i, document in enumerate(documents)]
        cells = list(chain.from_iterable(map(msgspec.structs.astuple, documents)))
        by_key = {key: cells[n :: len(self._keys)] for n, key in enumerate(self._keys)}
        return {path: _at_path(by_key, path) for path in self._paths}, tombstones

    def _read_one(self, i: int, value: bytes | None, checks: Columns) -> object:
        if value is None:
            return None
        try:
            return self._decode(value)
        except _UNREADABLE as error:
            try:
                # Python's own producers write NaN and Infinity. Reading them lets us name the field.
                return json.loads(value)
            except _UNREADABLE:
                checks.faults[i] = (
                    f"the value is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
                )
                return {}

    def _as_struct(self, i: int, document: object, checks: Columns) -> object:
        if isinstance(document, self._struct):
            return document
        if not isinstance(document, dict):
            if document is not None and not self._bare_field:
                checks.faults[i] = "the value is not a JSON object"
            document = {self._bare_field: document}
        return self._struct(*map(document.get, self._keys))


@functools.cache
def struct_of(keys: tuple[str, ...]) -> Any:
    """A type that is read and written as a JSON object with these keys."""
    names = {f"field{n}": key for n, key in enumerate(keys)}
    return msgspec.defstruct("Record", [(name, Any, None) for name in names], rename=names, gc=False)


def _at_path(by_key: dict[str, list[Any]], path: str) -> list[Any]:
    """A key that has the dots in it wins over nested values."""
    first, *inner_keys = path.split(".")
    flat, nested = by_key[path], by_key[first]
    if not inner_keys or None not in flat:
        return flat
    for key in inner_keys:
        try:
            nested = list(map(dict.get, nested, repeat(key)))
        except TypeError:
            nested = [parent.get(key) if isinstance(parent, dict) else None for parent in nested]
    return [inner if outer is None else outer for outer, inner in zip(flat, nested, strict=True)]
