"""Allows for labels that reach their topic behind later ones.

With several producers, or a batch that is written in shards, a label does not show that all the earlier ones
have come. So rows are held for as long as labels have lately been behind.
"""

from tailrace.compiled import helper
from tailrace.engine.join.stream import Stream

FEWEST_STRAGGLERS = 2
TOLERATED_SHARE = 0.002
"""Of the labels. Fewer stragglers than this do not hold up all the rows."""
MARGIN = 1.25
LAGS_REMEMBERED = 8
"""A lag counts for so many times its own length, which takes a nightly one over a weekend."""

STRAGGLERS = [
    # How much longer rows are held, and until when that counts.
    *[(name, "<i8") for name in ("lag_ms", "expires_ms")],
    # Labels that were further behind than that: about how many lately, and how far the last one was.
    ("count", "<f8"),
    ("last_behind_ms", "<i8"),
]


@helper
def note_order(stream: Stream, time_ms: int) -> None:
    """A row's first label has been read, and its time is within the row's wait."""
    stragglers, latest_ms = stream.stragglers, stream.progress.latest_label_ms
    behind_ms = latest_ms - time_ms
    if latest_ms > stragglers.expires_ms:
        stragglers.lag_ms = 0

    if behind_ms <= stragglers.lag_ms:
        stragglers.count = max(stragglers.count - TOLERATED_SHARE, 0.0)
    else:
        stragglers.count = min(stragglers.count + 1, FEWEST_STRAGGLERS + 1)
        if stragglers.count >= FEWEST_STRAGGLERS:
            lag_ms = int(MARGIN * min(behind_ms, stragglers.last_behind_ms))
            stragglers.lag_ms = min(max(lag_ms, stragglers.lag_ms), stream.settings.max_hold_ms // 2)
        stragglers.last_behind_ms = behind_ms

    if 2 * behind_ms >= stragglers.lag_ms:
        stragglers.expires_ms = latest_ms + LAGS_REMEMBERED * stragglers.lag_ms
