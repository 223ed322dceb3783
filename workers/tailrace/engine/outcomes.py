"""How a record can end, and the alerts that are raised when a bad end becomes common."""

from typing import NamedTuple

from tailrace.records.outputs import Alert

ROW_OUTCOMES = ("joined", "defaulted", "expired", "censored", "cancelled", "duplicate", "unsampled")
"""Of a feature record that got a prediction. Until it has one of these, it is `waiting`."""
LABEL_OUTCOMES = ("matched", "late", "repeated", "orphan", "unused")
"""Of a label record. Until it has one of these, it is `parked`."""
OUTCOMES = (*ROW_OUTCOMES, *LABEL_OUTCOMES, "skipped", "rejected")


class Concern(NamedTuple):
    kind: str
    share: float
    among: str
    advice: str


CONCERNS = {
    "late": Concern("labels_late", 0.01, "labels", "came after their row's wait. Lengthen labels.wait"),
    "orphan": Concern(
        "labels_orphaned",
        0.05,
        "labels",
        "found no row. Check that both topics use the same ids, keys and partitioner",
    ),
    "duplicate": Concern(
        "duplicate_ids",
        0.01,
        "rows",
        "had the id of a waiting row and will not be learned. Set features.id_field, or labels.match: all",
    ),
    "unsampled": Concern(
        "buffer_full", 0.01, "rows", "found no room to wait and will not be learned. Raise labels.max_waiting"
    ),
    "rejected": Concern("rejects_common", 0.01, "records", "were rejected. The rejects topic says why"),
}
FEWEST_TO_JUDGE = 200
RECORDS_PER_WARNING = 10_000


class Tally:
    """Counts outcomes. Each concern is raised at most once in a span of records."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(OUTCOMES, 0)
        self.spans = {outcome: {"start": 0, "count": 0, "warned": 0} for outcome in CONCERNS}

    def count_bad(self, outcome: str, total: int, step: int, time_ms: int) -> Alert | None:
        """Count one of the outcomes that is a concern. `total` is what it is a share of, so far."""
        self.counts[outcome] += 1
        concern, span = CONCERNS[outcome], self.spans[outcome]
        if total - span["start"] > RECORDS_PER_WARNING:
            span.update(start=total - 1, count=0, warned=0)
        span["count"] += 1
        count, among = span["count"], max(total - span["start"], span["count"])
        if span["warned"] or count <= concern.share * max(among, FEWEST_TO_JUDGE):
            return None
        span["warned"] = 1
        message = f"{count} of the last {among} {concern.among} {concern.advice}."
        return Alert(step, concern.kind, time_ms, message, {"count": count, "among": among})
