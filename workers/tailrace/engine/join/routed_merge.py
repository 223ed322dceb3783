"""Merges the source buffers of a routed partition by time.

Each merge goes up to the end offsets that the sources had at some moment. A buffer is waited for only while
some of those records have yet to be routed. So an idle source delays nothing, and a slow rekeyer changes
no order.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.events import FEATURES_READ, LABELS_READ, Events
from tailrace.engine.join.source_buffer import SourceBuffer
from tailrace.records.blocks import FOREVER, NO_TIME, Block
from tailrace.records.decode import Decoder
from tailrace.records.routed_batches import Ranked

BySource = Sequence[Sequence[int]]
"""[features, labels][source partition]"""


class RoutedMerge:
    def __init__(self, decoder: Decoder, cursor: BySource) -> None:
        self.sides = [
            [SourceBuffer(bool(side), *slot) for slot in enumerate(positions)]
            for side, positions in enumerate(cursor)
        ]
        self.blocker: SourceBuffer | None = None
        """The buffer that the last merge stopped for. None if it reached the end offsets."""
        self._decoder = decoder
        self._merged: Events | None = None
        self._order: list[SourceBuffer] = []
        self._buffer_of = self._offsets = self._stamps_ms = np.empty(0, dtype=np.int64)
        self._done = 0

    @property
    def cursor(self) -> list[list[int]]:
        return [[buffer.applied for buffer in buffers] for buffers in self.sides]

    def buffer(self, side: int, source: int) -> SourceBuffer:
        """A partition that was added to a source starts at 0."""
        buffers = self.sides[side]
        while len(buffers) <= source:
            buffers.append(SourceBuffer(bool(side), len(buffers), 0))
        return buffers[source]

    def read_to_ms(self, is_finished: Callable[[SourceBuffer], bool]) -> list[int]:
        """For each side, the time before which nothing remains to be merged."""
        return [
            min((buffer.read_to_ms for buffer in buffers if not is_finished(buffer)), default=FOREVER)
            for buffers in self.sides
        ]

    def merge(
        self,
        ends: BySource,
        now_ms: int,
        is_complete: Callable[[SourceBuffer], bool],
        *,
        to_the_end: bool = True,
    ) -> None:
        """Line up the next records whose order is certain. Call it when the last have been applied.

        A buffer that is complete has nothing beyond `ends` for these times. Any other may just be a moment
        behind, so no wait ends past its last record. Without `to_the_end`, nothing is merged past it.
        """
        order = [self.buffer(side, source) for side in (1, 0) for source in range(len(ends[side]))]
        limit_ms, blocker = FOREVER, len(order)
        for n, buffer in enumerate(order):
            buffer.unpack()
            if not buffer.is_open_to(ends[buffer.is_label][buffer.source]):
                from_ms = max(buffer.unopened_from_ms, buffer.gap.until_ms if buffer.gap else NO_TIME)
            elif not (to_the_end or is_complete(buffer)):
                from_ms = buffer.unopened_from_ms
            else:
                continue
            limit_ms, blocker = min((limit_ms, blocker), (from_ms, n))
        self.blocker = order[blocker] if blocker < len(order) else None

        taken = {}
        for n, buffer in enumerate(order):
            if buffer.open.keys:
                before_end = np.searchsorted(buffer.open.offsets, ends[buffer.is_label][buffer.source])
                certain = np.searchsorted(buffer.open.ranks_ms, limit_ms + (n <= blocker))
                if count := int(min(before_end, certain)):
                    taken[n] = buffer.take(count)
        if taken:
            read_to_ms = self.read_to_ms(
                lambda buffer: not (buffer.open.keys or buffer.gap) and is_complete(buffer)
            )
            self._line_up(order, taken, read_to_ms, now_ms)

    def _line_up(
        self, order: list[SourceBuffer], taken: dict[int, Ranked], read_to_ms: list[int], now_ms: int
    ) -> None:
        records = Ranked.joined(list(taken.values()))
        by_time = np.argsort(records.ranks_ms, kind="stable")
        buffer_of = np.repeat(list(taken), [len(part.keys) for part in taken.values()])[by_time]
        is_label = np.array([buffer.is_label for buffer in order])[buffer_of]
        sources = np.array([buffer.source for buffer in order])[buffer_of]
        rows = records.picked(by_time[~is_label])
        features = self._decoder.features(rows.raw, now_ms, rows.windows)
        labels = self._decoder.labels(records.picked(by_time[is_label]).raw, now_ms)
        name_sources(features, sources[~is_label])
        name_sources(labels, sources[is_label])

        ranks_ms = records.ranks_ms[by_time]
        read = FEATURES_READ * (ranks_ms <= read_to_ms[0]) | LABELS_READ * (ranks_ms <= read_to_ms[1])
        events = Events.interleave(is_label, features, labels, read.astype(np.uint8))
        # A time that is past its rank is one that the rekeyer did not believe.
        self._merged = events.no_later_than(np.where(ranks_ms == NO_TIME, FOREVER, ranks_ms))
        self._order, self._buffer_of, self._done = order, buffer_of, 0
        self._offsets, self._stamps_ms = records.offsets[by_time], records.raw.timestamps_ms[by_time]

    def peek(self, count: int) -> Events | None:
        return self._merged and self._merged[self._done : self._done + count]

    def drop(self, applied: Events) -> Ints:
        """Return the Kafka timestamps of its records."""
        span = slice(self._done, self._done + len(applied.features) + len(applied.labels))
        buffers, last = np.unique(self._buffer_of[span][::-1], return_index=True)
        for n, offset in zip(buffers.tolist(), self._offsets[span][::-1][last].tolist(), strict=True):
            self._order[n].applied_through(offset)
        self._done = span.stop
        if self._done == len(self._offsets):
            self._merged = None
        return self._stamps_ms[span]


def name_sources(block: Block, sources: Ints) -> None:
    """A reject must say where its record can be found."""
    if any(block.rejects):
        named = zip(block.rejects, sources.tolist(), strict=True)
        block.rejects = [reject and reject._replace(partition=source) for reject, source in named]
