"""Reads our own outputs back, as the documents that `records.schemas` describes."""

from collections.abc import Sequence
from typing import Any

import orjson

from tailrace.topology import Topology


class Published:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    def read(self, output: str, values: Sequence[bytes | None]) -> list[dict[str, Any] | None]:
        """`output` is a role, such as `votes`. None stands for a value that is no such document."""
        return list(map(_document, values))


def _document(value: bytes | None) -> dict[str, Any] | None:
    try:
        document = orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None
    return document if isinstance(document, dict) else None
