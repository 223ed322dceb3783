"""Checks the files that a backtest will write, before it spends any time."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tailrace.errors import ConfigError

_OF_TOPOLOGIES = {".yaml", ".yml"}
_NEVER_REPLACED = {
    "--predictions": _OF_TOPOLOGIES,
    "--report": _OF_TOPOLOGIES | {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".gz"},
}
"""An option that is taken for a switch swallows the next word: `--report old.yaml new.yaml`."""


def check_target(option: str, path: Path, inputs: Iterable[Path]) -> None:
    if os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name that is too long)
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise ConfigError(f"{option}: {path} is an input of this backtest. Name another file.")
        if path.suffix.lower() in _NEVER_REPLACED[option]:
            raise ConfigError(f"{option} takes the file to write, and would replace {path}. Name another.")
        if path.is_dir() or not os.access(path, os.W_OK):
            raise ConfigError(f"{option}: {path} is not a file that can be written.")
    elif not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ConfigError(f"{option}: {path.parent} is not a folder that can be written to.")


@contextmanager
def writing(option: str, path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise ConfigError(f"{option}: cannot write {path}: {error.strerror}.") from None


def write_report(html: str, path: Path) -> None:
    with writing("--report", path) as file:
        file.write(html.encode())
