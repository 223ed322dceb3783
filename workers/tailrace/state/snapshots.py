"""A snapshot: a partition's whole state after one commit. Spilled rows are in it by their pages' names."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from tailrace.packing import pack
from tailrace.parts import State
from tailrace.state.origin import Origin
from tailrace.state.segments import Cursor, Offsets, Published, offsets_from, stored_offsets


class Mark(NamedTuple):
    """Where in the journal a snapshot starts, and when it was taken."""

    offset: int
    taken_ms: int
    needs_from: int = 0
    """Where its oldest page starts, if that is before it."""


@dataclass(slots=True)
class Snapshot:
    origin: Origin
    offsets: Offsets
    cursor: Cursor
    published: Published
    written: int
    """How many bytes the journal has taken."""
    marks: list[Mark]
    """Of the snapshots that the journal still holds, ending with this one."""
    partition: State
    spilled: State

    def to_bytes(self) -> bytes:
        stored = {"offsets": stored_offsets(self.offsets), "published": stored_offsets(self.published)}
        return pack({field.name: getattr(self, field.name) for field in fields(self)} | stored)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        marks = [Mark(*mark) for mark in data["marks"]]
        typed: dict[str, Any] = {
            "origin": Origin(**data["origin"]),
            "offsets": offsets_from(data["offsets"]),
            "published": offsets_from(data["published"]),
            "marks": marks,
        }
        return cls(**data | typed)
