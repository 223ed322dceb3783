"""One member of the vote: its player, its health and its standing."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints, Singles
from tailrace.learners.tape import Player, Tape
from tailrace.models.sizes import bytes_in

NOT_YET = 2**62


@dataclass(slots=True)
class Health:
    failures: int = 0
    """Steps at which the member has failed, ever."""
    failed_predictions: int = 0
    """This and the next count from the last decision point."""
    failed_lessons: int = 0
    further_lessons: int = 0
    """To add to the common count since then: less those that a budget shed, and plus any carried over."""
    next_failure_alert: int = 0
    next_reset_alert: int = 0


@dataclass(slots=True)
class Standing:
    """The model versions from which a member has answered rows, and voted. See `engine.newcomers`."""

    answers_from: int = 0
    votes_from: int = 0
    seat_after_ms: int = NOT_YET
    """When its time in shadow ends, even if few labels have come."""


class Absent(Player):
    """Keeps the place of a member that cannot be built or loaded, through a replay."""

    def __init__(self, voices: tuple[str, ...] = ("",)) -> None:
        self.voices = voices

    def play(self, tape: Tape, notes: Singles, votes: Floats, first: int) -> None:
        votes[tape.rows[np.isnan(tape.labels)], first : first + len(self.voices)] = np.nan

    def state(self) -> dict[str, Any]:
        return {}

    def load(self, state: Mapping[str, Any]) -> None:
        raise LookupError("its state could not be loaded before a redeploy")


@dataclass(slots=True)
class Member:
    name: str
    make: Callable[[], Player]
    player: Player
    voices: slice
    health: Health
    standing: Standing = field(default_factory=Standing)
    seconds: float = 0.0
    """CPU time that it has taken in this process. No decision rests on it."""
    size_bytes: int = 0
    """Of its state, when that was last saved or loaded."""
    shed: Ints | None = None
    """Under a budget, the places of the rows whose lessons it skips on the present tape."""

    @property
    def answers(self) -> bool:
        """False while it is being rebuilt."""
        return self.standing.answers_from != NOT_YET

    def state(self) -> dict[str, Any]:
        player = self.player.state()
        self.size_bytes = bytes_in(player)
        return {"player": player, "health": asdict(self.health), "standing": asdict(self.standing)}
