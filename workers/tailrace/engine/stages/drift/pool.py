"""The concepts that a stream has been in, each with its latest models, and what followed what."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.models.checkpoints import Saved
from tailrace.models.sizes import bytes_in

MOST_BYTES = 256 * 2**20


@dataclass(slots=True)
class Concept:
    saved: Saved
    usual_loss: float
    """Of its models, while it lasted."""


class Pool:
    """When it is full, by count or by `MOST_BYTES`, the concept that was used longest ago leaves."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.concepts: dict[int, Concept] = {}
        """By number, in the order of their last use."""
        self.active = self._newest = 1
        self.evicted = 0
        self._moves: Counter[tuple[int, int]] = Counter()

    def enter(self, number: int | None) -> None:
        """Go on in a known concept, or in a new one."""
        if number is None:
            number = self._newest = self._newest + 1
        if number != self.active:
            self._moves[self.active, number] = self._moves.pop((self.active, number), 0) + 1
        if number in self.concepts:
            self.concepts[number] = self.concepts.pop(number)
        self.active = number
        self._trim()

    def archive(self, concept: Concept) -> None:
        self.concepts.pop(self.active, None)
        self.concepts[self.active] = concept

    def _trim(self) -> None:
        while (
            len(self.concepts) > self._size
            or bytes_in([c.saved for c in self.concepts.values()]) > MOST_BYTES
        ):
            del self.concepts[next(iter(self.concepts))]
            self.evicted += 1
        alive = {self.active, *self.concepts}
        self._moves = Counter({move: count for move, count in self._moves.items() if alive.issuperset(move)})

    def merge(self, better: int, worse: int) -> int:
        """They are one concept. It keeps the better models and the older number, which is returned."""
        number, gone = sorted((better, worse))
        self.concepts[number] = self.concepts[better]
        del self.concepts[gone]
        moves, self._moves = self._moves, Counter()
        for move, count in moves.items():
            start, end = (number if each == gone else each for each in move)
            if start != end:
                self._moves[start, end] += count
        self.active = number if self.active == gone else self.active
        return number

    def likely_next(self) -> tuple[int, float] | None:
        """The concept that has most often followed the active one, the latest on a tie, and its share."""
        after = {end: count for (start, end), count in self._moves.items() if start == self.active}
        if not after:
            return None
        number = max(reversed(after), key=after.__getitem__)
        return number, after[number] / sum(after.values())

    def state(self, without: Collection[str]) -> dict[str, Any]:
        concepts = [[n, less(c.saved, without), c.usual_loss] for n, c in self.concepts.items()]
        return {
            "concepts": [concept for concept in concepts if concept[1]],
            "counts": [self.active, self._newest, self.evicted],
            "moves": [[*move, count] for move, count in self._moves.items()],
        }

    def load(self, state: Mapping[str, Any]) -> None:
        self.concepts = {number: Concept(saved, usual) for number, saved, usual in state["concepts"]}
        self.active, self._newest, self.evicted = state["counts"]
        self._moves = Counter({(start, end): count for start, end, count in state["moves"]})
        self._trim()


def less(saved: Saved, without: Collection[str]) -> Saved | None:
    """Without the members that a redeploy has changed. None if that leaves none."""
    players = {name: state for name, state in saved["players"].items() if name not in without}
    return saved | {"players": players} if players else None
