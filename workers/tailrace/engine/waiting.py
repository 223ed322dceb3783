"""What the join remembers: waiting rows, parked labels and settled ids. Each is capped."""

from collections import OrderedDict
from hashlib import blake2b
from typing import Any

from tailrace.records.blocks import NO_TIME

FULL_SAMPLE_SHARE = 0.8

# Why an id is remembered, and so how a further label for it is counted.
REPEATED, LATE, UNUSED = range(3)
OUTCOME_OF_FURTHER_LABEL = ("repeated", "late", "unused")


class WaitingRows:
    """Gives each row a place in the columns, and finds it again by id or by deadline."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.sample_from = int(most * FULL_SAMPLE_SHARE)
        self.deadlines_ms: OrderedDict[int, int] = OrderedDict()
        """By place. The clock never goes back, so the oldest row's deadline is the first."""
        self.places: dict[str, dict[int, None] | int] = {}
        """By id: one place, or with `match: all` an ordered set of them."""
        self.held: dict[int, tuple[Any, int]] = {}
        """By place: a label and its time, kept for the row's deadline."""
        self.ids: list[str] = []
        self.free: list[int] = []

    def reserve(self, count: int) -> None:
        missing = count - len(self.free)
        if missing > 0:
            self.free[:0] = range(len(self.ids) + missing - 1, len(self.ids) - 1, -1)
            self.ids += [""] * missing

    def has_room_for(self, row_id: str) -> bool:
        """Near the cap, keep a shrinking share of new rows. A hash chooses, so labels cannot bias it."""
        room = (self.most - len(self.deadlines_ms)) / (self.most - self.sample_from)
        return int.from_bytes(blake2b(row_id.encode(), digest_size=4).digest()) < room * 2**32

    def add(self, place: int, row_id: str, deadline_ms: int) -> None:
        self.deadlines_ms[place] = deadline_ms
        others = self.places.setdefault(row_id, place)
        if isinstance(others, dict):
            others[place] = None
        elif others != place:
            self.places[row_id] = {others: None, place: None}

    def remove(self, place: int) -> None:
        del self.deadlines_ms[place]
        self.held.pop(place, None)
        others = self.places[self.ids[place]]
        if isinstance(others, dict) and len(others) > 1:
            del others[place]
        else:
            del self.places[self.ids[place]]

    def state(self) -> dict[str, Any]:
        """Rows are listed oldest first, and take the places 0, 1, 2… when they are loaded."""
        return {
            "ids": [self.ids[place] for place in self.deadlines_ms],
            "deadlines_ms": list(self.deadlines_ms.values()),
            "held": [self.held.get(place) for place in self.deadlines_ms],
        }

    def load(self, state: dict[str, Any]) -> None:
        self.ids = state["ids"]
        for place, (deadline_ms, held) in enumerate(zip(state["deadlines_ms"], state["held"], strict=True)):
            self.add(place, self.ids[place], deadline_ms)
            if held:
                self.held[place] = tuple(held)


class ParkedLabels:
    """Labels that came before their row."""

    def __init__(self) -> None:
        self.labels: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        """By id, oldest first: the label and its time."""
        self.deadlines_ms: OrderedDict[str, int] = OrderedDict()
        """A tombstone under a time field has no time, and so no deadline: only the cap ends it."""

    def add(self, row_id: str, label: Any, time_ms: int, deadline_ms: int) -> None:
        self.labels[row_id] = (label, time_ms)
        if time_ms != NO_TIME:
            self.deadlines_ms[row_id] = deadline_ms

    def take(self, row_id: str) -> tuple[Any, int]:
        self.deadlines_ms.pop(row_id, None)
        return self.labels.pop(row_id)

    def state(self) -> list[Any]:
        return [(row_id, *label, self.deadlines_ms.get(row_id, 0)) for row_id, label in self.labels.items()]

    def load(self, state: list[Any]) -> None:
        for parked in state:
            self.add(*parked)


class SettledIds:
    """Two generations of ids. When the newer is half the cap, the older is forgotten."""

    def __init__(self, most: int) -> None:
        self.generation_size = most // 2
        self.newer: dict[str, int] = {}
        self.older: dict[str, int] = {}
        self.forgotten = 0
        """Ids that the cap pushed out before their time."""

    def remember(self, row_id: str, reason: int, until_ms: int, clock_ms: int) -> None:
        # One integer for both: an object for each id would double the memory.
        self.newer[row_id] = until_ms * 4 + reason
        if len(self.newer) >= self.generation_size:
            self.forgotten += sum(map((clock_ms * 4).__le__, self.older.values()))
            self.newer, self.older = {}, self.newer

    def outcome_of_label(self, row_id: str, labels_read_ms: int) -> str | None:
        entry = self.newer.get(row_id, self.older.get(row_id))
        if entry is None or entry // 4 < labels_read_ms:
            return None
        return OUTCOME_OF_FURTHER_LABEL[entry % 4]

    def state(self) -> dict[str, Any]:
        return {"newer": self.newer, "older": self.older, "forgotten": self.forgotten}

    def load(self, state: dict[str, Any]) -> None:
        self.newer, self.older, self.forgotten = state["newer"], state["older"], state["forgotten"]
