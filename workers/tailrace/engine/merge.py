"""Merges a partition's features and labels by time, labels first on a tie.

A side is waited for only while it has unread records, so an empty topic delays nothing, and a
worker that is catching up never learns a label before its time.
"""

from collections import deque
from typing import Generic, TypeVar

import numpy as np

from tailrace.engine.events import BOTH_READ, FEATURES_READ, LABELS_READ, Events
from tailrace.records.blocks import Block, FeatureBlock, LabelBlock

Records = TypeVar("Records", bound=Block)


class Queue(Generic[Records]):
    """One topic's records that have been read and not yet applied."""

    def __init__(self, empty: Records) -> None:
        self.drained = False
        """True while the topic holds nothing beyond what was pushed."""
        self._empty = empty
        self._blocks: deque[Records] = deque()
        self._dropped = 0
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, block: Records) -> None:
        if len(block):
            self._blocks.append(block)
            self._length += len(block)

    def head(self, count: int) -> Records:
        parts, start = [], self._dropped
        for block in self._blocks:
            parts.append(block if start == 0 and count >= len(block) else block[start : start + count])
            count, start = count - len(parts[-1]), 0
            if count == 0:
                break
        return self._empty.joined(parts) if parts else self._empty

    def drop(self, count: int) -> None:
        self._length -= count
        self._dropped += count
        while self._blocks and self._dropped >= len(self._blocks[0]):
            self._dropped -= len(self._blocks.popleft())


class Merge:
    def __init__(self) -> None:
        self.features = Queue(FeatureBlock.empty())
        self.labels = Queue(LabelBlock.empty())

    def peek(self, count: int, *, drained_is_complete: bool, to_the_end: bool = True) -> Events | None:
        """Return the next events whose order is certain: up to `count` records of each side.

        In a backlog, a drained topic has nothing more for the times still to be applied. On live
        topics its producer may just be a moment behind, so only a later record shows that. Without
        `to_the_end`, such records are held back too.
        """
        if any(not len(side) and not side.drained for side in (self.features, self.labels)):
            return None
        features, labels = self.features.head(count), self.labels.head(count)
        if not len(features) and not len(labels):
            return None

        # Always taking the earlier of two heads is the same as sorting each side's running maximum.
        ranks = np.concatenate([np.maximum.accumulate(side.times_ms) for side in (labels, features)])
        is_label = np.argsort(ranks, kind="stable") < len(labels)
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
        return Events.interleave(is_label[:end], features[: end - n_labels], labels[:n_labels], read)

    def drop(self, applied: Events) -> None:
        self.features.drop(len(applied.features))
        self.labels.drop(len(applied.labels))
