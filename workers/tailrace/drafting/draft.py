"""A topology in the making."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Choices:
    """What the user has said, and need not be guessed."""

    name: str | None = None
    task: str | None = None
    label: str | None = None
    date_order: str | None = None
    kafka: dict[str, str] = field(default_factory=dict)
    registry: dict[str, str] = field(default_factory=dict)


class Entry(NamedTuple):
    """A key of the topology."""

    key: str
    value: Any
    """A list of entries makes a block."""
    note: str = ""
    left_out: bool = False


class Draft(NamedTuple):
    name: str
    origin: str
    """What was sampled."""
    entries: list[Entry]
    doubts: list[str]
    """What a person should look at before all else."""


def name_from(text: str) -> str:
    """
    >>> name_from("Sales (March)"), name_from("日本")
    ('sales-march', 'model')
    """
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:100].strip("-._") or "model"
