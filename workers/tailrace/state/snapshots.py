"""A snapshot: a partition's whole state after one commit, and what that state depends on."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple, Self

from tailrace.errors import StateError
from tailrace.state.framing import START_AGAIN
from tailrace.state.packing import pack, unpack
from tailrace.state.segments import Offsets
from tailrace.topology import Topology

# The journal holds decoded records, so how they were decoded may change, as may where outputs go.
_FREE_TO_CHANGE: dict[str, Any] = {
    **dict.fromkeys(("kafka", "outputs", "state", "audit", "retrain"), True),
    "features": {"time_unit"},
    "labels": {"time_unit", "field", "map"},
}


class Mark(NamedTuple):
    """Where in the journal a snapshot starts, and when it was taken."""

    offset: int
    taken_ms: int


@dataclass(slots=True)
class Origin:
    """What must stay the same for a journal to be resumed."""

    settings: dict[str, Any]
    input_ids: list[str]
    river: str

    @classmethod
    def of(cls, topology: Topology, input_ids: list[str]) -> Self:
        settings = topology.model_dump(mode="json", by_alias=True, exclude=_FREE_TO_CHANGE)
        # Asking for retraining changes no state.
        settings["drift"]["action"] = settings["drift"]["action"].replace("retrain", "alert")
        # Columns and votes are laid out in the order written.
        settings["features"]["fields"] = [list(field) for field in topology.features.fields.items()]
        settings["order of models"] = list(topology.models or ())
        return cls(settings, input_ids, version("river"))

    def require_same(self, stored: "Origin", where: str) -> None:
        for key, was, now in _differences(stored.settings, self.settings):
            raise StateError(
                f"{where} was written with {key} = {was}, and the topology now has {now}. "
                f"That edit cannot be carried over, so put it back. {START_AGAIN}"
            )
        if stored.input_ids != self.input_ids:
            raise StateError(
                f"{where} was written from other topics of the same names: an input was deleted and made "
                f"again, so its offsets mean nothing now. {START_AGAIN}"
            )
        if stored.river != self.river:
            raise StateError(
                f"{where} holds models of River {stored.river}, and River {self.river} is installed. "
                f"Install {stored.river}. {START_AGAIN}"
            )


def _differences(was: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from _differences(was.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif was != now:
        yield key, was, now


@dataclass(slots=True)
class Snapshot:
    origin: Origin
    offsets: Offsets
    marks: list[Mark]
    """Of the snapshots that the journal still holds, ending with this one."""
    partition: dict[str, Any]

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, payload: memoryview) -> Self:
        data = unpack(payload)
        marks = [Mark(*mark) for mark in data["marks"]]
        return cls(Origin(**data["origin"]), Offsets(*data["offsets"]), marks, data["partition"])
