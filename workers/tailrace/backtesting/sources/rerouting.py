"""What `rekey: true` does to the inputs, without the topics in between."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tailrace.backtesting.sources.aligning import Piece, aligned
from tailrace.backtesting.sources.selection import taken
from tailrace.backtesting.sources.source import Spans
from tailrace.engine.events import BOTH_READ, FEATURES_READ, Events
from tailrace.records.blocks import FeatureBlock, LabelBlock
from tailrace.records.routing import destinations_of

FEWEST_RECORDS_A_SPAN = 8_192


def rerouted(
    rows: Sequence[Iterator[FeatureBlock]],
    labels: Sequence[Iterator[LabelBlock]],
    partitions: int,
    wait_ms: int,
    complete: bool,
) -> Spans:
    """Each sequence has a stream for each of its topic's partitions. Without `complete`, no wait ends."""
    streams: list[Iterator[Any]] = [*labels, *rows]  # Labels come first on a tie.
    pieces: list[Piece[Any]] = []
    read, held = BOTH_READ if complete else FEATURES_READ, 0
    for stretch in aligned(streams, wait_ms):
        pieces += stretch
        if (held := held + sum(len(piece.run) for piece in stretch)) >= FEWEST_RECORDS_A_SPAN:
            yield _routed(pieces, len(labels), partitions, read)
            pieces, held = [], 0
    if pieces:
        yield _routed(pieces, len(labels), partitions, read)


def _routed(
    pieces: list[Piece[Any]], label_streams: int, partitions: int, read: int
) -> list[tuple[int, Events]]:
    pieces = sorted(pieces, key=attrgetter("stream"))
    of_labels = [piece.run for piece in pieces if piece.stream < label_streams]
    of_rows = [piece.run for piece in pieces[len(of_labels) :]]
    labels = LabelBlock.joined(of_labels or [LabelBlock.empty()])
    rows = FeatureBlock.joined(of_rows or [FeatureBlock.empty()])
    destinations = np.concatenate(
        [
            destinations_of(run, n if n < label_streams else n - label_streams, partitions)
            for n, run, _ in pieces
        ]
    )
    ranks_ms = np.concatenate([piece.clocks_ms for piece in pieces])
    order = np.argsort(ranks_ms, kind="stable")
    runs = []
    for n in np.unique(destinations).tolist():
        routed = order[destinations[order] == n]
        is_label = routed < len(labels)
        records = taken(rows, routed[~is_label] - len(labels)), taken(labels, routed[is_label])
        events = Events.interleave(is_label, *records, np.full(len(routed), read, dtype=np.uint8))
        runs.append((n, events.no_later_than(ranks_ms[routed])))
    return runs
