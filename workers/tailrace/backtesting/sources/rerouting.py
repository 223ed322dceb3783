"""Reads streams side by side by their clocks, and routes them as `rekey: true` does, without Kafka."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tailrace.backtesting.sources.source import Spans
from tailrace.compiled import Ints
from tailrace.engine.events import BOTH_READ, FEATURES_READ, Events
from tailrace.records.blocks import NO_TIME, Block, FeatureBlock, LabelBlock
from tailrace.records.routing import destinations_of, ranks_of

Run = TypeVar("Run", bound=Events | Block)

FEWEST_RECORDS_A_SPAN = 8_192


class Piece(NamedTuple, Generic[Run]):
    stream: int
    run: Run
    clocks_ms: Ints
    """The rank of each record."""


def aligned(streams: Sequence[Iterator[Run]], wait_ms: int) -> Iterator[list[Piece[Run]]]:
    """Yield one stretch after another, in the order of the clock and then of the streams' numbers.

    It holds one run of each stream. None may be empty.
    """
    heads: dict[int, Piece[Run]] = {}

    def refill(n: int, clock_ms: int) -> None:
        if (run := next(streams[n], None)) is None:
            heads.pop(n, None)
        else:
            ranks_ms = ranks_of(run.times_ms, clock_ms, wait_ms, are_labels=isinstance(run, LabelBlock))
            heads[n] = Piece(n, run, ranks_ms)

    for n in range(len(streams)):
        refill(n, NO_TIME)
    while heads:
        # The run that ends first may be followed by more records of its last time.
        until_ms, first_to_end = min((int(head.clocks_ms[-1]), n) for n, head in heads.items())
        stretch = []
        for n, head in heads.items():
            if count := int(
                np.searchsorted(head.clocks_ms, until_ms, "left" if n > first_to_end else "right")
            ):
                stretch.append(_part(head, slice(count)))
                heads[n] = _part(head, slice(count, None))
        yield stretch
        refill(first_to_end, until_ms)


def _part(piece: Piece[Run], span: slice) -> Piece[Run]:
    return Piece(piece.stream, piece.run[span], piece.clocks_ms[span])  # type: ignore[arg-type]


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
        records = rows.taken(routed[~is_label] - len(labels)), labels.taken(routed[is_label])
        events = Events.interleave(is_label, *records, np.full(len(routed), read, dtype=np.uint8))
        runs.append((n, events.no_later_than(ranks_ms[routed])))
    return runs
