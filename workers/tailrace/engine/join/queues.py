"""Input partitions as the sources of a merge: the records that have been read, and not yet applied."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.events import Events
from tailrace.engine.join.merge import Head, Merge
from tailrace.engine.partition import Partition
from tailrace.records.blocks import FOREVER, NO_TIME, Block
from tailrace.records.ranks import LOOK_AHEAD, ranked, trusted_jump_ms

SHORTEST_HEAD = 256
"""However short the runs are. Each line-up looks at every queue, so it must serve many records."""
RECORDS_A_RUN = 8_192

_NO_RANKS = np.empty(0, np.int64)


class Queue:
    """Of one partition of one topic."""

    def __init__(self, is_label: bool, partition: int, jump_ms: int, latest_ms: int) -> None:
        self.is_label = is_label
        self.partition = partition
        self.drained = False
        """True while the partition holds nothing beyond what was pushed."""
        self.applied_ms = NO_TIME
        """The latest time of the records that it has seen applied."""
        self._jump_ms = jump_ms
        self._latest_ms = latest_ms
        self._blocks: deque[Block] = deque()
        self._dropped = 0
        self._length = 0
        self._own_ranks_ms = _NO_RANKS

    def __len__(self) -> int:
        return self._length

    def push(self, block: Block) -> None:
        if len(block):
            self._blocks.append(block)
            self._length += len(block)

    def fill(self, blocks: Iterator[Block], count: int) -> None:
        """Take blocks until it can show a head of so many records."""
        while not self.drained and self._length < count + LOOK_AHEAD:
            block = next(blocks, None)
            self.drained = block is None
            if block is not None:
                self.push(block)

    def next_offset(self, read_to: int) -> int:
        """Of the next record to apply, given how far the partition has been read."""
        return int(self._blocks[0].offsets[self._dropped]) if self._length else read_to

    def _first(self, count: int) -> Iterator[tuple[Block, slice]]:
        start = self._dropped
        for block in self._blocks:
            end = min(start + count, len(block))
            yield block, slice(start, end)
            count -= end - start
            start = 0
            if not count:
                break

    def head(self, count: int, *, is_complete: bool, to_the_end: bool) -> Head:
        """It stops at a jump in time that cannot be judged yet. See `Queues.peek` for the rest."""
        ranks_ms = self._own_ranks_ms = self._ranks_ms(count) if self._length else _NO_RANKS
        if len(ranks_ms):
            # Always taking the earliest head is the same as sorting each source's running maximum.
            ranks_ms = np.maximum.accumulate(ranks_ms)
        last_ms = int(ranks_ms[-1]) if len(ranks_ms) else NO_TIME
        is_all = self.drained and len(ranks_ms) == self._length
        return Head(
            ranks_ms,
            horizon_ms=FOREVER if is_all and (to_the_end or is_complete) else last_ms,
            read_ms=FOREVER if is_all and is_complete else max(last_ms, self.applied_ms),
        )

    def _ranks_ms(self, count: int) -> Ints:
        times_ms = np.concatenate([block.times_ms[span] for block, span in self._first(count + LOOK_AHEAD)])
        is_whole = self.drained and len(times_ms) == self._length
        return ranked(times_ms, self._latest_ms, self._jump_ms, self.is_label, is_whole)[:count]

    def take(self, count: int) -> tuple[Block, Ints]:
        parts = [block[span] for block, span in self._first(count)]
        return parts[0].joined(parts), self._own_ranks_ms[:count]

    def applied(self, count: int, latest_ms: int) -> None:
        self.applied_ms = max(self.applied_ms, latest_ms)
        self._latest_ms = max(self._latest_ms, latest_ms)
        self._length -= count
        self._dropped += count
        while self._blocks and self._dropped >= len(self._blocks[0]):
            self._dropped -= len(self._blocks.popleft())


class Queues:
    """Those of some partitions of the features and of the labels, and their merge."""

    def __init__(
        self,
        wait_ms: int,
        features: Iterable[int] = (0,),
        labels: Iterable[int] = (0,),
        latest_ms: tuple[int, int] = (NO_TIME, NO_TIME),
    ) -> None:
        """`latest_ms` has the times of the latest row and the latest label that were applied before."""
        jump_ms = trusted_jump_ms(wait_ms)
        self.features = {n: Queue(False, n, jump_ms, latest_ms[0]) for n in sorted(features)}
        self.labels = {n: Queue(True, n, jump_ms, latest_ms[1]) for n in sorted(labels)}
        self._all = [*self.labels.values(), *self.features.values()]
        self.merge = Merge[Queue]()

    @classmethod
    def after(
        cls, partition: Partition, features: Iterable[int] = (0,), labels: Iterable[int] = (0,)
    ) -> Self:
        """They go on from what a partition has applied."""
        latest_ms = partition.join.latest_row_ms, partition.join.latest_label_ms
        return cls(partition.topology.labels.wait_ms, features, labels, latest_ms)

    def peek(
        self, count: int, is_complete: Callable[[Queue], bool], *, to_the_end: bool = True
    ) -> Events | None:
        """Return up to `count` events whose order is certain.

        A drained queue that is complete has nothing more for the times still to be applied. The producer of
        any other may just be a moment behind, so no wait ends past its last record. Without `to_the_end`,
        nothing is merged past that record either.
        """
        if self.merge.is_empty and (holding := sum(map(bool, self._all))):
            each = max(count // holding, SHORTEST_HEAD)
            heads = [
                queue.head(each, is_complete=queue.drained and is_complete(queue), to_the_end=to_the_end)
                for queue in self._all
            ]
            self.merge.line_up(self._all, heads)
        return self.merge.peek(count)

    def drop(self, applied: Events) -> None:
        self.merge.drop(applied)

    def runs(
        self,
        features: Mapping[int, Iterator[Block]],
        labels: Mapping[int, Iterator[Block]],
        is_complete: Callable[[Queue], bool],
    ) -> Iterator[Events]:
        """Merge streams that have an end, by partition. Each run counts as applied once it is given out."""
        while True:
            for queue in self._all:
                streams = labels if queue.is_label else features
                queue.fill(streams[queue.partition], SHORTEST_HEAD)
            if (events := self.peek(RECORDS_A_RUN, is_complete)) is None:
                return
            self.drop(events)
            yield events
