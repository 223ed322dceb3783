"""Reads several streams side by side, in the order of their clocks."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tailrace.compiled import Ints
from tailrace.engine.events import Events
from tailrace.records.blocks import NO_TIME, Block, LabelBlock
from tailrace.records.routing import ranks_of

Run = TypeVar("Run", bound=Events | Block)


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
