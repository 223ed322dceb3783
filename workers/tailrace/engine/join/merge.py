"""Merges a partition's features and labels by time, labels first on a tie.

A side is waited for only while it has unread records, so an empty topic delays nothing, and a
worker that is catching up never learns a label before its time.
"""

from collections import deque
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.events import BOTH_READ, FEATURES_READ, LABEL, LABELS_READ, ROW, Events
from tailrace.engine.partition import Partition
from tailrace.records.blocks import NO_TIME, Block, FeatureBlock, LabelBlock
from tailrace.records.ranks import LOOK_AHEAD, ranked, trusted_jump_ms

Records = TypeVar("Records", bound=Block)


class Queue(Generic[Records]):
    """One topic's records that have been read and not yet applied."""

    def __init__(self, empty: Records, jump_ms: int, latest_ms: int) -> None:
        self.drained = False
        """True while the topic holds nothing beyond what was pushed."""
        self._empty, self._jump_ms, self._latest_ms = empty, jump_ms, latest_ms
        self._blocks: deque[Records] = deque()
        self._dropped = 0
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def needs_more(self) -> bool:
        """Whether a merge may have to wait for more of this topic."""
        return not self.drained and self._length <= LOOK_AHEAD

    def push(self, block: Records) -> None:
        if len(block):
            self._blocks.append(block)
            self._length += len(block)

    def fill(self, blocks: Iterator[Records]) -> None:
        """Take as many of a topic's blocks as the next merge needs."""
        while self.needs_more:
            block = next(blocks, None)
            self.drained = block is None
            if block is not None:
                self.push(block)

    def next_offset(self, read_to: int) -> int:
        """Of the next record to apply, given how far the topic has been read."""
        return int(self.head(1).offsets[0]) if self._length else read_to

    def head(self, count: int) -> Records:
        parts, start = [], self._dropped
        for block in self._blocks:
            parts.append(block if start == 0 and count >= len(block) else block[start : start + count])
            count, start = count - len(parts[-1]), 0
            if count == 0:
                break
        return self._empty.joined(parts) if parts else self._empty

    def ranked_head(self, count: int) -> tuple[Records, Ints]:
        """Up to so many records, and their ranks. It stops at a jump that cannot be judged yet."""
        records = self.head(count + LOOK_AHEAD)
        is_whole = self.drained and len(records) == self._length
        are_labels = isinstance(records, LabelBlock)
        ranks_ms = ranked(np.array(records.times_ms), self._latest_ms, self._jump_ms, are_labels, is_whole)[
            :count
        ]
        return records if len(ranks_ms) == len(records) else records[: len(ranks_ms)], ranks_ms

    def drop(self, believed_ms: Ints) -> None:
        """Forget the records that were applied with these times."""
        self._latest_ms = int(believed_ms.max(initial=self._latest_ms))
        self._length -= len(believed_ms)
        self._dropped += len(believed_ms)
        while self._blocks and self._dropped >= len(self._blocks[0]):
            self._dropped -= len(self._blocks.popleft())


class Merge:
    def __init__(self, wait_ms: int, latest_row_ms: int = NO_TIME, latest_label_ms: int = NO_TIME) -> None:
        """The latest times are those of the records that were applied before."""
        self.features = Queue(FeatureBlock.empty(), trusted_jump_ms(wait_ms), latest_row_ms)
        self.labels = Queue(LabelBlock.empty(), trusted_jump_ms(wait_ms), latest_label_ms)

    @classmethod
    def after(cls, partition: Partition) -> Self:
        """One that goes on from what a partition has applied."""
        return cls(
            partition.topology.labels.wait_ms, partition.join.latest_row_ms, partition.join.latest_label_ms
        )

    def peek(self, count: int, *, drained_is_complete: bool, to_the_end: bool = True) -> Events | None:
        """Return the next events whose order is certain: up to `count` records of each side.

        In a backlog, a drained topic has nothing more for the times still to be applied. On live
        topics its producer may just be a moment behind, so only a later record shows that. Without
        `to_the_end`, such records are held back too.
        """
        if any(not len(side) and not side.drained for side in (self.features, self.labels)):
            return None
        features, rows_ms = self.features.ranked_head(count)
        labels, labels_ms = self.labels.ranked_head(count)
        if not len(features) and not len(labels):
            return None

        # Always taking the earlier of two heads is the same as sorting each side's running maximum.
        ranks = np.concatenate([np.maximum.accumulate(side_ms) for side_ms in (labels_ms, rows_ms)])
        order = np.argsort(ranks, kind="stable")
        is_label = order < len(labels)
        features_end = int(np.flatnonzero(~is_label)[-1]) + 1 if len(features) else 0
        labels_end = int(np.flatnonzero(is_label)[-1]) + 1 if len(labels) else 0

        end = len(is_label)
        if len(self.features) > len(features) or not (self.features.drained and to_the_end):
            end = min(end, features_end)
        if len(self.labels) > len(labels) or not (self.labels.drained and to_the_end):
            end = min(end, labels_end)

        if end == 0:
            return None
        read = np.full(end, BOTH_READ, dtype=np.uint8)
        if not drained_is_complete:
            read[features_end:], read[labels_end:] = LABELS_READ, FEATURES_READ
        n_labels = int(np.count_nonzero(is_label[:end]))
        events = Events.interleave(is_label[:end], features[: end - n_labels], labels[:n_labels], read)
        return events.no_later_than(np.concatenate([labels_ms, rows_ms])[order[:end]])

    def drop(self, applied: Events) -> None:
        self.features.drop(applied.times_ms[applied.kinds == ROW])
        self.labels.drop(applied.times_ms[applied.kinds == LABEL])
