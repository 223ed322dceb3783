"""Spells a span of time for people, in a form that a topology takes."""

from tailrace.topology.durations import UNIT_MS


def spelled(span_ms: float) -> str:
    """To about two figures.

    >>> spelled(129_600_000), spelled(8_430_000), spelled(1_500), spelled(0)
    ('36h', '2.3h', '1500ms', '0ms')
    """
    unit = next((unit for unit in ("d", "h", "m", "s") if abs(span_ms) >= 2 * UNIT_MS[unit]), "ms")
    amount = span_ms / UNIT_MS[unit]
    return f"{round(amount, 1):g}{unit}" if abs(amount) < 10 else f"{amount:.0f}{unit}"
