"""What one record may cost. Past a limit it is rejected, before it is parsed where that can be told."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

LONGEST_ID = 1_024
LARGEST_VALUE_BYTES = 8 * 2**20
DEEPEST_JSON = 256
DEEPEST_AVRO = 64
MOST_AVRO_RECORDS = 100_000
MOST_EMPTY_ITEMS = 1_000
LARGEST_ROW_TEXT_BYTES = 400_000
"""Of all a row's categories, as JSON. Its example must fit in one Kafka record."""

TOO_LARGE = f"the value is larger than {LARGEST_VALUE_BYTES // 2**20} MiB"
TOO_DEEP = f"the value is nested more than {DEEPEST_JSON} deep"


class PastLimit(Exception):
    """Its words can follow "the value"."""


def longest(values: Sequence[bytes | None]) -> int:
    return max(map(len, filter(None, values)), default=0)


def too_large(values: Sequence[bytes | None]) -> list[int]:
    if longest(values) <= LARGEST_VALUE_BYTES:
        return []
    return [i for i, value in enumerate(values) if value and len(value) > LARGEST_VALUE_BYTES]


def json_past_limits(values: Sequence[bytes | None]) -> Iterator[tuple[int, str]]:
    """The parser's own limit on nesting moves with the depth of Python's stack, so it is not repeatable."""
    if longest(values) <= 2 * DEEPEST_JSON:
        return
    for i, value in enumerate(values):
        if not value or len(value) <= 2 * DEEPEST_JSON:
            continue
        if len(value) > LARGEST_VALUE_BYTES:
            yield i, TOO_LARGE
        elif _has_many_brackets(value) and _depth(value) > DEEPEST_JSON:
            yield i, TOO_DEEP


def _has_many_brackets(value: bytes) -> bool:
    # `replace` looks for a byte many times faster than `count` does.
    return len(value) - len(value.replace(b"[", b"").replace(b"{", b"")) > DEEPEST_JSON


def _depth(value: bytes) -> int:
    r"""
    >>> _depth(rb'{"a": [["]\"[[[", "\\"], []]}')
    3
    """
    outside_text = b"".join(value.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    brackets: Any = np.frombuffer(outside_text, np.uint8) | 0x20  # Makes [ into {, and ] into }.
    steps = (brackets == ord("{")).astype(np.int8) - (brackets == ord("}"))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
