"""Outputs as Avro: the same documents as in JSON, converted just before they are sent.

Members, fields and classes are keys of maps, so a schema depends only on the task, and on whether
predictions have a threshold or quantiles. For the same reason our own outputs are read back without the
registry.
"""

import functools
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import orjson

from tailrace.records.encode import Encoded
from tailrace.records.registry.client import extra, registry_of
from tailrace.records.registry.framed import HEADER_BYTES, schema_id_of
from tailrace.records.schemas import RECORDS
from tailrace.topology import Topology

_ALERT_FIELDS = ("kind", "partition", "time", "message")
_NUMBER = ["null", "double"]
_VALUE = [*_NUMBER, "string"]


def _map(values: object) -> dict[str, object]:
    return {"type": "map", "values": values}


_OPTIONAL = {"threshold": _NUMBER, "quantiles": ["null", _map(_NUMBER)]}
"""Fields of a prediction, each named after the key that brings it. No task has two."""


def avro_schema(output: str, task: str, optional: str | None = None, lists: bool = False) -> dict[str, Any]:
    """A later release may only add fields, with defaults, and must go on reading these.

    `lists` adds a last branch for vectors and tokens, which changes no other value's bytes.
    """
    labels = {"multiclass": ["boolean", "long", "string"], "regression": ["double"], "clustering": ["long"]}
    label = labels.get(task, ["boolean"])
    called, chances = ["null", *label], ["null", _map(_NUMBER)]
    chance: dict[str, Any] = {"probability": _NUMBER} if task == "binary" else {}
    chance |= {"probabilities": chances} if task == "multiclass" else {}
    chance |= {"score": _NUMBER} if task == "anomaly" else {}
    row: dict[str, Any] = {"id": "string", "time": "long"}
    features = _map([*_VALUE, *([{"type": "array", "items": _VALUE}] if lists else [])])
    types: dict[str, dict[str, Any]] = {
        "predictions": row | {"prediction": called} | chance | {"model_version": "long", "cold": "boolean"},
        "votes": {
            "id": "string",
            "votes": _map(chances if task == "multiclass" else _NUMBER),
            "weights": _map(_NUMBER),
        },
        "examples": row
        | {
            "label_time": "long",
            "features": features,
            "label": label if task == "multiclass" else label[0],
            "prediction": called,
            "outcome": "string",
        },
        "queries": row | {"deadline": "long", "uncertainty": "double", "features": features},
        "clusters": {
            "partition": "int",
            "time": "long",
            "request": ["null", "string"],
            "clusters": "int",
            "cluster": ["null", "long"],
            "size": "long",
            "share": "double",
            "centre": _map([*_NUMBER, "string"]),
            "spread": _map(_NUMBER),
        },
        "alerts": {
            "kind": "string",
            "partition": "int",
            "time": "long",
            "message": "string",
            "figures": "string",
        },
        "rejects": {
            "topic": "string",
            "partition": "int",
            "offset": "long",
            "reason": "string",
            "value": "string",
        },
    }
    fields = [{"name": name, "type": kind} for name, kind in types[output].items()]
    if optional and output == "predictions":
        fields.append({"name": optional, "type": _OPTIONAL[optional], "default": None})
    return {"type": "record", "name": RECORDS[output].__name__, "namespace": "tailrace", "fields": fields}


class OutputWriter:
    """Puts what `Encoder` gives into the topology's `outputs.format`."""

    def __init__(self, topology: Topology) -> None:
        self._task = topology.task
        self._optional = next((key for key in _OPTIONAL if getattr(topology, key)), None)
        self._lists = bool(topology.features.of_type("vector", "tokens"))
        self._outputs: dict[str, str] = {}
        self._headers: dict[str, bytes] = {}
        if topology.outputs.format == "avro":
            self._registry, self._avro = registry_of(topology.registry), extra("fastavro")
            self._outputs = {topic: output for output, topic in topology.output_topics.items()}

    def register(self) -> None:
        """Call it before making outputs. It may raise `TryLater`; once it has returned, nothing here does."""
        for topic, output in self._outputs.items():
            schema = orjson.dumps(avro_schema(output, self._task, self._optional, self._lists)).decode()
            self._headers[topic] = self._registry.register(f"{topic}-value", schema).to_bytes(HEADER_BYTES)

    def written(self, records: Iterable[tuple[str, Encoded]]) -> list[tuple[str, Encoded]]:
        """Takes records by topic. Those of internal topics stay as they are."""
        return [
            (topic, Encoded(run.keys, self._as_avro(topic, run.values)) if topic in self._outputs else run)
            for topic, run in records
        ]

    def _as_avro(self, topic: str, values: list[bytes]) -> list[bytes]:
        output, header, written = self._outputs[topic], self._headers[topic], []
        schema, write = _parsed(output, self._task, self._optional), self._avro.schemaless_writer
        for document in map(orjson.loads, values):
            if output == "alerts":
                figures = {key: value for key, value in document.items() if key not in _ALERT_FIELDS}
                document["figures"] = orjson.dumps(figures).decode()
            write(stream := BytesIO(), schema, document)
            written.append(header + stream.getvalue())
        return written


def read_avro_output(output: str, task: str, value: bytes) -> dict[str, Any] | None:
    """The document that was written, or None if the value is something else."""
    own = "quantiles" if task == "regression" else "threshold"
    documents = (_read(output, _parsed(output, task, optional), value) for optional in (None, own))
    return next(filter(None, documents), None)


def _read(output: str, schema: Any, value: bytes) -> dict[str, Any] | None:
    read, stream = _reader(), BytesIO(value[HEADER_BYTES:])
    try:
        document: dict[str, Any] = read(stream, schema, None)
        if output == "alerts":
            document |= orjson.loads(document.pop("figures")).items()
    except Exception:
        return None
    return None if stream.read(1) else document


@functools.cache
def _parsed(output: str, task: str, optional: str | None) -> Any:
    return extra("fastavro").parse_schema(avro_schema(output, task, optional, lists=True))


@functools.cache
def _reader() -> Any:
    return extra("fastavro").schemaless_reader


class Published:
    """Reads our own outputs back. Each value may be JSON or Avro, since `outputs.format` may have changed."""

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
