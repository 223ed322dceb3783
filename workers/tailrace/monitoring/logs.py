"""The log, as text or as JSON lines. It never quotes what a model or a library said about a record."""

import json
import logging
import traceback
import warnings
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from tailrace.errors import TailraceError

_FREE_OF_VALUES = (TailraceError, OSError, ImportError, MemoryError, AttributeError, NameError)


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class _Text(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """An exception's message may quote a record, so most are given by their type and place alone."""
        error, parts = ei[1], list[str]()
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            frames = "".join(traceback.format_tb(error.__traceback__))
            said = f": {error}" if isinstance(error, _FREE_OF_VALUES) else ""
            parts.append(f"Traceback (most recent call last):\n{frames}{type(error).__name__}{said}")
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return "\nwhich led to\n".join(reversed(parts))


class _Json(_Text):
    topology: str | None = None

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "topology": self.topology,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(log_format: LogFormat, topology: str | None = None, logger: str = "") -> None:
    """Give `logger` our handler, in place of any that it has. Call it again once the topology is known."""
    formatter, handler = _Text("%(asctime)s %(levelname)s %(message)s"), logging.StreamHandler()
    if log_format == LogFormat.json:
        formatter = _Json()
        formatter.topology = topology
    handler.setFormatter(formatter)
    logging.getLogger(logger).handlers, logging.getLogger(logger).propagate = [handler], False
    logging.getLogger("tailrace").setLevel(logging.INFO)
    warnings.showwarning = _log_warning


_warned: set[tuple[str, int]] = set()


def _log_warning(
    message: object, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    """Such as scikit-learn's, which name the categories that it has not seen."""
    if (filename, lineno) not in _warned:
        _warned.add((filename, lineno))
        logging.getLogger("tailrace.warnings").warning("%s at %s:%d", category.__name__, filename, lineno)
