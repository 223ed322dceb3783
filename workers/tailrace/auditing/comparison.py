"""Reads one partition of an output beside the records that were recomputed for it."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from tailrace.auditing.findings import Discrepancy
from tailrace.records.decode import RawRecords
from tailrace.records.encode import Encoded
from tailrace.records.registry.framed import schema_id_of
from tailrace.records.registry.outputs import Published

LOOK_AHEAD = 200
"""So that one record too many or too few counts once, and does not put all the later ones out of step."""


class _Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


class OutputComparison:
    def __init__(self, output: str, topic: str, polls: Iterator[RawRecords], published: Published) -> None:
        self._output = output
        self._topic = topic
        self._published = published
        self._records = chain.from_iterable(
            map(_Record, raw.offsets.tolist(), raw.keys, raw.values) for raw in polls
        )
        self._ahead: deque[_Record] = deque()

    def of(self, expected: Encoded) -> Iterator[Discrepancy]:
        for key, value in zip(expected.keys, expected.values, strict=True):
            record = self._ahead.popleft() if self._ahead else next(self._records, None)
            if record is None or record.value != value or record.key != key:
                self._ahead.extendleft([] if record is None else [record])
                yield from self._look_for(key, value)

    def _look_for(self, key: bytes | None, written: bytes) -> Iterator[Discrepancy]:
        """The bytes differ, as they also do when the topic is in Avro."""
        expected: Any = self._document(written)
        self._ahead += islice(self._records, LOOK_AHEAD - len(self._ahead))
        for n, record in enumerate(self._ahead):
            document = self._document(record.value)
            if document and document.get("id") == expected["id"]:
                yield from [self._unexplained(self._ahead.popleft()) for _ in range(n)]
                self._ahead.popleft()
                keys = [
                    name for name in expected | document if expected.get(name, ...) != document.get(name, ...)
                ]
                value = record.value or b""
                if record.key != key:
                    yield Discrepancy(self._topic, record.offset, expected["id"], "its key differs")
                elif keys:
                    sides = ({name: side.get(name) for name in keys} for side in (document, expected))
                    yield Discrepancy(self._topic, record.offset, expected["id"], "it differs", *sides)
                elif value != written and not schema_id_of(value):
                    # Readers disagree on JSON with a key twice, or with 0 for false.
                    text = value.decode("utf-8", "backslashreplace")
                    yield Discrepancy(
                        self._topic, record.offset, expected["id"], "it is written otherwise", text
                    )
                return
        yield Discrepancy(self._topic, None, expected["id"], "it was not published", None, expected)

    def rest(self, end: int) -> Iterator[Discrepancy]:
        """Records before this offset that the journal does not explain."""
        for record in chain(self._ahead, self._records):
            if record.offset >= end:
                return
            yield self._unexplained(record)

    def _unexplained(self, record: _Record) -> Discrepancy:
        document = self._document(record.value)
        row_id = document and document.get("id")
        what = "the journal does not account for it"
        return Discrepancy(
            self._topic, record.offset, row_id if isinstance(row_id, str) else None, what, document
        )

    def _document(self, value: bytes | None) -> dict[str, Any] | None:
        return self._published.read(self._output, [value])[0]
