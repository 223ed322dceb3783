"""The recent errors of all partitions together.

When a stream is split, each partition sees too few labels to notice quickly that all its rows have
become, say, later than predicted. Together they do.
"""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct, field

from tailrace.engine.stages.retraining.reports import Report

MEMORY_ROWS = 50
PRIOR_ROWS = 5.0
"""Imagined labels of each class that came just as expected."""


class SharedErrors(Struct):
    learned: int = 0
    totals: list[dict[str, float]] = field(default_factory=lambda: [{}, {}])
    """This and the next: observed and expected."""
    recent: list[dict[str, float]] = field(default_factory=lambda: [{}, {}])
    recent_rows: float = 0.0

    def update(self, reports: Collection[Report], regression: bool) -> dict[str, float] | None:
        """Return what to add to a number, or multiply each class's chance by, if there is news."""
        learned = sum(report.learned for report in reports)
        if (new_rows := learned - self.learned) <= 0:
            return None
        fade = (1 - 1 / MEMORY_ROWS) ** new_rows
        # The new rows come as one sum, so they share the weight that fading them one by one would leave.
        share = MEMORY_ROWS * (1 - fade) / new_rows
        for side in range(2):
            totals: Counter[str] = Counter()
            for report in reports:
                totals.update((report.observed, report.expected)[side])
            self.recent[side] = {
                name: fade * self.recent[side].get(name, 0) + share * (total - self.totals[side].get(name, 0))
                for name, total in totals.items()
            }
            self.totals[side] = dict(totals)
        self.learned, self.recent_rows = learned, fade * self.recent_rows + share * new_rows

        observed, expected = self.recent
        if regression:
            return {"": (observed[""] - expected[""]) / (self.recent_rows + PRIOR_ROWS)}
        return {
            name: (max(observed[name], 0) + PRIOR_ROWS) / (max(expected[name], 0) + PRIOR_ROWS)
            for name in observed
        }
