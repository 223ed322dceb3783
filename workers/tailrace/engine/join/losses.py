"""The spans of time in which labels were lost, and the rows that they would bias."""

from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.delays import share_between
from tailrace.engine.join.outcomes import LOSS_FOUND
from tailrace.engine.join.stream import Stream, notify
from tailrace.records.blocks import FOREVER

MOST_LOSSES = 64
LABELS_PER_SHARE = 100
MATERIAL_SHARE = 0.05
"""A row is left out if its label, had it one, would have been lost with more than this chance."""
FEWEST_DELAYS = 20
"""With fewer, the delays are unknown, and any loss within a row's wait is material."""

LOSSES = [
    ("count", "<i8"),
    *[(name, "<i8", (MOST_LOSSES,)) for name in ("starts_ms", "ends_ms")],
    # Rows that began to wait before this time may lie in another partition than their labels.
    ("apart_before_ms", "<i8"),
    # Of the latest labels, the share that were rejected.
    ("unreadable_share", "<f8"),
]


@subroutine
def add_loss(losses: Any, start_ms: int, end_ms: int) -> None:
    """An end of `FOREVER` stands until the next label."""
    last = losses.count - 1
    if losses.count == MOST_LOSSES or (losses.count and start_ms < losses.ends_ms[last]):
        losses.starts_ms[last] = min(losses.starts_ms[last], start_ms)
        losses.ends_ms[last] = max(losses.ends_ms[last], end_ms)
    else:
        losses.starts_ms[losses.count] = start_ms
        losses.ends_ms[losses.count] = end_ms
        losses.count += 1


@helper
def record_loss(stream: Stream, start_ms: int, end_ms: int, missing: float, length_ms: int) -> None:
    """A silence has turned out to be a loss. Its alert also says that the hold is over."""
    add_loss(stream.losses, start_ms, end_ms)
    notify(stream, LOSS_FOUND, int(missing), 0, length_ms)
    stream.hold.is_announced = False


@helper
def note_readable(losses: Any, was_readable: bool) -> None:
    """Of the label of a row whose wait has ended."""
    losses.unreadable_share += ((not was_readable) - losses.unreadable_share) / LABELS_PER_SHARE


@helper
def balances_rejects(losses: Any, id_bits: int) -> bool:
    """Whether to leave out a row with no label, since that share of the rows with one were left out.

    The id's hash chooses, by other bits than those that sample rows near the cap.
    """
    share = losses.unreadable_share
    is_chosen: bool = share > MATERIAL_SHARE and (id_bits >> 32) & 0xFFFF < share * 2**16
    return is_chosen


@helper
def end_open_loss(losses: Any, time_ms: int) -> None:
    if losses.count and losses.ends_ms[losses.count - 1] == FOREVER:
        losses.ends_ms[losses.count - 1] = time_ms


@helper
def is_biased(stream: Stream, start_ms: int) -> bool:
    """Of the oldest waiting row, which began to wait at this time."""
    if start_ms < stream.losses.apart_before_ms:
        return True
    return bool(stream.losses.count) and _share_lost(stream, start_ms) > MATERIAL_SHARE


@subroutine
def _share_lost(stream: Stream, start_ms: int) -> float:
    losses = stream.losses
    while losses.count and losses.ends_ms[0] <= start_ms + stream.skew.offset_ms:
        _forget_first(losses)
    share = 0.0
    for n in range(losses.count):
        share += _share_due_between(stream, start_ms, losses.starts_ms[n], losses.ends_ms[n])
    return share


@helper
def _forget_first(losses: Any) -> None:
    losses.count -= 1
    for n in range(losses.count):
        losses.starts_ms[n] = losses.starts_ms[n + 1]
        losses.ends_ms[n] = losses.ends_ms[n + 1]


@subroutine
def _share_due_between(stream: Stream, start_ms: int, from_ms: int, to_ms: int) -> float:
    """The chance that a row's label, if it has one, comes between two times of the labels' clock."""
    start_ms += stream.skew.offset_ms
    if stream.delays.count < FEWEST_DELAYS:
        return 1.0 if from_ms < start_ms + stream.settings.wait_ms else 0.0
    return share_between(stream.delays, from_ms - start_ms, to_ms - start_ms)
