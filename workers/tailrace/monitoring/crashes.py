"""Tells a crash by its types and frames. An exception's own words may quote a record."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from tailrace.errors import TailraceError
from tailrace.kafka.secrets import without_secrets

_FREE_OF_VALUES = (
    *(TailraceError, KafkaException),
    *(OSError, ImportError, MemoryError, AttributeError, NameError),
)


class Crash(Exception):
    """Stands for an unexpected error. It can be printed in any way."""


@contextmanager
def hiding_values() -> Iterator[None]:
    """For code whose errors reach Faust, which logs them in full, and in several places."""
    try:
        yield
    except TailraceError:
        raise
    except Exception as error:
        raise Crash(described(error)) from None


def described(error: BaseException | None) -> str:
    if isinstance(error, Crash):
        return str(error)
    parts, seen = [], set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        frames = "".join(traceback.format_tb(error.__traceback__))
        said = f": {without_secrets(str(error))}" if isinstance(error, _FREE_OF_VALUES) else ""
        parts.append(f"Traceback (most recent call last):\n{frames}{type(error).__name__}{said}")
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\nwhich led to\n".join(reversed(parts))
