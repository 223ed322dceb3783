"""Why a record whose time lies in the future is rejected. Topics and files give the same reason."""

from tailrace.topology.durations import UNIT_MS

FURTHEST_AHEAD_MS = UNIT_MS["h"]
_WIDEST_ZONE_MS = 15 * UNIT_MS["h"]
"""No zone is more than 14 hours ahead of UTC."""


def future_reason(time_field: str | None, ahead_ms: int) -> str:
    """With no `time_field`, the time is the record's Kafka timestamp."""
    subject = f"field {time_field!r}" if time_field else "the Kafka timestamp"
    if ahead_ms > _WIDEST_ZONE_MS:
        cause = "a time in the wrong unit, or a wrong clock"
    else:
        cause = "a local time with no zone, which is read as UTC, or a wrong clock"
    amount = _roughly(ahead_ms)
    return f"{subject} lies more than an hour in the future, by about {amount}. The likely cause is {cause}"


def _roughly(span_ms: int) -> str:
    """Coarse, so that the records of one faulty producer share a reason and are counted together.

    >>> _roughly(28_740_000), _roughly(19_790_000), _roughly(3_000_000_000), _roughly(1_700_000_000_000_000)
    ('8h', '5.5h', '30d', '50,000 years')
    """
    hours = span_ms / UNIT_MS["h"]
    if hours < 48:
        return f"{round(2 * hours) / 2:g}h"
    days = hours / 24
    amount, unit = (days, "d") if days < 730 else (days / 365, " years")
    one_figure = float(f"{amount:.0e}")
    return f"{one_figure:,.0f}{unit}"
