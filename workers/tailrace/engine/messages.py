"""What partitions and the trainer tell each other."""

from typing import Any, Literal

from msgspec import Struct, field

SeatName = Literal["shared_errors", "retrained"]


class Command(Struct, frozen=True):
    """From the trainer or an operator, to every partition. Applying one twice changes nothing.

    chunk     the next part of a model's pickle, in `data`
    shadow    start the trial of a version, whose chunks have all been sent
    promote   let the version in shadow vote
    retire    drop a version, wherever it is
    shift     the recent errors of all partitions
    teach     from the worker itself: examples for the members that are being rebuilt
    refused   stands for a record on the control topic that could not be trusted
    """

    action: Literal["chunk", "shadow", "promote", "retire", "shift", "teach", "refused"]
    version: int = 0
    seat: SeatName = "retrained"
    figures: dict[str, Any] = field(default_factory=dict)
    data: bytes = b""
    offset: int = -1
    """On the control topic."""


class Trial(Struct):
    """One partition's evidence so far on the version in shadow. Partitions' figures add up."""

    version: int
    rows: int
    log_wealth: list[list[list[float]]]
    """[rival, weight, bet]"""
    loss_without: float
    losses_with: list[float]
    """[weight]"""


class Service(Struct):
    """One partition's evidence so far against the version that votes."""

    version: int
    weight: float
    rows: int
    log_wealth: list[float]
    """[bet]"""
    loss_without: float
    loss_with: float


class SeatReport(Struct):
    shadow: Trial | None
    serving: Service | None
    latest: int
    """The highest version that has come."""
    retired: list[int]
    """The last few."""


class DriftNotice(Struct):
    time_ms: int
    learned_before: int
    """How many rows the partition had learned when the change began."""


class Report(Struct):
    """Where a partition stands. Every figure is a running total, so only the latest report counts."""

    clock_ms: int
    learned: int
    drift: DriftNotice | None
    """The latest drift that asked for retraining."""
    seats: dict[SeatName, SeatReport]
    observed: dict[str, float]
    """This and the next: by class, the sums of the labels and of the uncorrected answers to them."""
    expected: dict[str, float]
