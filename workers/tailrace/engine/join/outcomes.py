"""How a record can end, and the alerts that are raised when a bad end becomes common."""

from typing import NamedTuple

OUTCOMES = (
    *("joined", "defaulted", "expired", "censored", "cancelled", "duplicate", "unsampled"),
    *("matched", "late", "repeated", "orphan", "unused"),
    *("skipped", "rejected", "revised", "unlabelled", "stale"),
)
"""Snapshots hold the counts in this order, so a new one goes last."""
ROW_OUTCOMES = (*OUTCOMES[:7], "stale")
"""Of a feature record that got a prediction. Until it has one of these, it is `waiting`."""

JOINED, DEFAULTED, EXPIRED, CENSORED, CANCELLED, DUPLICATE, UNSAMPLED = range(7)
MATCHED, LATE, REPEATED, ORPHAN, UNUSED, SKIPPED, REJECTED, REVISED, UNLABELLED, STALE = range(7, 17)

# The causes of alerts that are no outcome.
NO_LABEL_YET, SILENCE_BEGAN, HOLD_RAN_OUT, LABELS_RESUMED, LOSS_FOUND, SKEW_FOUND, NONE_MATCH = range(-7, 0)


class Concern(NamedTuple):
    kind: str
    share: float
    among: str
    advice: str


_AHEAD = "had a time over a wait ahead, which was not believed. Check their producer's clock and time zone"
CONCERNS = {
    # These two outcomes are never bad, so their tallies serve for the times of each topic's records.
    JOINED: Concern("clock_skew", 0.01, "rows", _AHEAD),
    MATCHED: Concern("clock_skew", 0.01, "labels", _AHEAD),
    LATE: Concern("labels_late", 0.01, "labels", "came after their row's wait. Lengthen labels.wait"),
    ORPHAN: Concern("labels_orphaned", 0.05, "labels", "found no row"),
    REPEATED: Concern(
        "labels_corrected",
        0.0,
        "labels",
        "differed from the label that their row had been learned with, and were not learned. "
        "To learn the last label within labels.wait, set labels.revise",
    ),
    REVISED: Concern(
        "labels_corrected",
        0.0,
        "labels",
        "corrected a label that the members had already learned under labels.early. "
        "Scores and examples get the last label",
    ),
    DUPLICATE: Concern(
        "duplicate_ids",
        0.01,
        "rows",
        "had the id of a waiting row and will not be learned. Set features.id_field, or labels.match: all",
    ),
    STALE: Concern(
        "rows_stale",
        0.01,
        "rows",
        "had been sent before, or were older than labels.wait. They are predicted, and not learned",
    ),
    UNSAMPLED: Concern(
        "buffer_full", 0.01, "rows", "found no room to wait and will not be learned. Raise labels.max_waiting"
    ),
    REJECTED: Concern("rejects_common", 0.01, "records", "were rejected. The rejects topic says why"),
}
SHARES = tuple(CONCERNS[outcome].share if outcome in CONCERNS else 1.0 for outcome in range(len(OUTCOMES)))
FEWEST_TO_JUDGE = 200
RECORDS_PER_ALERT = 10_000

TALLY = [("count", "<i8"), ("span_start", "<i8"), ("span_count", "<i8"), ("alerted", "<i8")]
"""For each outcome. A concern is judged over a span of records, and raised at most once in it."""
