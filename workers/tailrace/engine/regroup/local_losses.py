"""Keeps a loss of labels in a few partitions from censoring the rows of all.

The join knows a loss as a span of time. So the rows that such a loss biases are doubted one by one instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.engine.join.delays import BINS, BINS_PER_DOUBLING
from tailrace.engine.join.ledger import CONTENT
from tailrace.engine.join.losses import FEWEST_DELAYS, MATERIAL_SHARE
from tailrace.engine.join.outcomes import CENSORED
from tailrace.engine.join.stream import Stream, has_default
from tailrace.engine.regroup.label_streams import Loss, recent_rows
from tailrace.records.blocks import FOREVER, NO_TIME

_BIN_EDGES_MS = 2.0 ** (np.arange(BINS + 1) / BINS_PER_DOUBLING) - 1


class LocalLosses:
    def __init__(self, streams: Sequence[Stream], losses: Sequence[list[Loss]]) -> None:
        """`losses` has those of each stream."""
        self._streams = streams
        self._room = int(streams[0].settings.max_remembered)
        self._doubted = [np.zeros(0, CONTENT)]
        rows = np.array(list(map(recent_rows, streams)))

        def is_general(loss: Loss) -> bool:
            shared = [any(start < loss[1] and end > loss[0] for start, end in own) for own in losses]
            return not has_default(streams[0]) or loss[1] == FOREVER or 2 * rows[shared].sum() > rows.sum()

        self.general = {loss for own in losses for loss in own if is_general(loss)}
        """Those that stay spans of time. So does a loss with more rows than `labels.max_remembered`."""
        self._local = [[loss for loss in own if loss not in self.general] for own in losses]

    @property
    def doubted(self) -> NDArray[Any]:
        return np.concatenate(self._doubted)

    def note(self, rows: NDArray[Any], origins: Ints) -> None:
        """Take the entries of waiting rows, and the number of each one's stream."""
        for number, (stream, losses) in enumerate(zip(self._streams, self._local, strict=True)):
            if not losses:
                continue
            own = rows[origins == number]
            biased = own[_share_lost(stream, losses, own["deadline_ms"]) > MATERIAL_SHARE]
            if len(biased) > self._room:
                self.general.update(losses)
                losses.clear()
                continue
            self._room -= len(biased)
            biased["tag"] = CENSORED
            biased["label"] = np.nan
            biased["time_ms"] = NO_TIME
            self._doubted.append(biased)


def _share_lost(stream: Stream, losses: Sequence[Loss], deadlines_ms: Ints) -> NDArray[Any]:
    """As the join reckons it for one row: the chance that its label, if it has one, was lost."""
    wait_ms, delays = stream.settings.wait_ms, stream.delays
    starts_ms = deadlines_ms - wait_ms + stream.skew.offset_ms
    lost = np.zeros(len(starts_ms))
    for start_ms, end_ms in losses:
        if delays.count < FEWEST_DELAYS:
            lost += (start_ms < starts_ms + wait_ms) & (end_ms > starts_ms)
        else:
            shares_within = np.append(0, delays.counts.cumsum()) / delays.count
            lost += np.interp(end_ms - starts_ms, _BIN_EDGES_MS, shares_within)
            lost -= np.interp(start_ms - starts_ms, _BIN_EDGES_MS, shares_within)
    return lost
