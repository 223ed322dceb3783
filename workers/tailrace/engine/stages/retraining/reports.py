"""What partitions and the trainer tell each other."""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict, astuple

SeatName = Literal["shared_errors", "retrained"]


class Command(Struct, frozen=True):
    """From the trainer or an operator, to every partition. Applying one twice changes nothing.

    chunk     the next part of a model's pickle, in `data`
    shadow    start the trial of a version, whose chunks have all been sent
    promote   let the version in shadow vote
    retire    drop a version, wherever it is
    shift     the recent errors of all partitions
    teach     from the worker itself: examples for the members that are being rebuilt
    allow     from the worker itself: the share of the labelled rows that its lag lets it learn
    history   from the worker itself: a lesson of the warm start
    clusters  publish the macro-clusters, under the id in `figures["request"]`
    refused   stands for a record on the control topic that could not be trusted
    """

    action: Literal[
        "chunk", "shadow", "promote", "retire", "shift", "teach", "allow", "history", "clusters", "refused"
    ]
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


class Throughput(Struct):
    """What a learning budget has allowed. Partitions' figures add up."""

    received: int = 0
    """Rows that got a label."""
    learned: float = 0.0
    """Of those, as a mean over the members."""
    threads_live: int = 0
    threads_ended: int = 0
    threads_succeeded: int = 0
    importance_ended: float = 0.0
    importance_succeeded: float = 0.0

    def __add__(self, other: "Throughput") -> "Throughput":
        return Throughput(*(own + theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def eta(self) -> float | None:
        return self.learned / self.received if self.received else None

    @property
    def kappa(self) -> float | None:
        return self.importance_succeeded / self.importance_ended if self.threads_ended else None

    def figures(self) -> dict[str, Any]:
        """As `status` and backtests show them."""
        counts = {name: count for name, count in asdict(self).items() if not name.startswith("importance")}
        return {"eta": self.eta, "kappa": self.kappa} | counts
