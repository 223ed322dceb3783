"""Reads our own outputs back, as the documents that `records.schemas` describes."""

from collections.abc import Sequence
from typing import Any

import orjson

from tailrace.records.registry.framed import schema_id_of
from tailrace.records.registry.outputs import read_avro_output
from tailrace.topology import Topology


class Published:
    """Each value is read as what it is, since `outputs.format` may have changed. It needs no registry."""

    def __init__(self, topology: Topology) -> None:
        self._task = topology.task

    def read(self, output: str, values: Sequence[bytes | None]) -> list[dict[str, Any] | None]:
        """`output` is a role, such as `votes`. None stands for a value that is no such document."""
        return [self._document(output, value or b"") for value in values]

    def _document(self, output: str, value: bytes) -> dict[str, Any] | None:
        try:
            document = orjson.loads(value)
        except orjson.JSONDecodeError:
            return read_avro_output(output, self._task, value) if schema_id_of(value) else None
        return document if isinstance(document, dict) else None
