"""What a worker tells its own partition's join."""

from tailrace.engine.commands import Command


class LabelsLostUntil(Command, frozen=True, tag="labels_lost_until"):
    """Like the event `LABELS_LOST`, for a loss that the next label need not end."""

    time_ms: int
