"""What an audit found, as plain data. This is what `--json` prints."""

from dataclasses import dataclass, field
from typing import Any

MOST_EXAMPLES = 10
MOST_DIFFERENCES = 1_000
"""In one partition. The audit of it then stops: a model that differs once differs from then on."""


@dataclass(frozen=True)
class Discrepancy:
    topic: str
    offset: int | None
    id: str | None
    what: str
    published: Any = None
    recomputed: Any = None


@dataclass
class AuditFindings:
    """Of one partition."""

    partition: int
    since_ms: int | None = None
    """When the snapshot that the audit began with was taken."""
    rows: int = 0
    compared: dict[str, int] = field(default_factory=dict)
    """Records, by topic."""
    differences: int = 0
    first_differences: list[Discrepancy] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    story: list[dict[str, Any]] = field(default_factory=list)

    def add(self, difference: Discrepancy, followed_id: str | None = None) -> None:
        self.differences += 1
        if len(self.first_differences) < MOST_EXAMPLES or difference.id == followed_id is not None:
            self.first_differences.append(difference)

    @property
    def are_too_many(self) -> bool:
        return self.differences >= MOST_DIFFERENCES
