"""What the columns of a waiting row mean, so that the row can outlive the topology that predicted it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tailrace.engine.vocabulary import MISSING

Mark = tuple[str, int]
"""A name, and the redeploy that brought it. A field that is removed and added again is another field."""


class RowShape(Struct, frozen=True):
    numbers: tuple[Mark, ...]
    categories: tuple[Mark, ...]
    voices: tuple[Mark, ...]
    wait_ms: int


def marked(names: Iterable[str], kept: Iterable[Mark] = (), redeploy: int = 0) -> tuple[Mark, ...]:
    since = dict(kept)
    return tuple((name, since.get(name, redeploy)) for name in names)


def reshape(entries: NDArray[Any], columns: dict[str, Any], was: RowShape, now: RowShape) -> None:
    """Bring rows and their ledger entries up to date, in place. What is new is missing from them."""
    if was == now:
        return
    entries["deadline_ms"] += now.wait_ms - was.wait_ms
    columns["numbers"] = picked(columns["numbers"], was.numbers, now.numbers, np.nan)
    columns["categories"] = picked(columns["categories"], was.categories, now.categories, MISSING)
    kept = {name for name, _ in set(was.categories) & set(now.categories)}
    columns["uncoded"] = [
        {name: text for name, text in texts.items() if name in kept} or None if texts else None
        for texts in columns["uncoded"]
    ]
    columns["weights"] = picked(columns["weights"], was.voices, now.voices, 0)
    columns["votes"] = picked(columns["votes"], (*was.voices, None), (*now.voices, None), np.nan)


def picked(array: NDArray[Any], was: Sequence[object], now: Sequence[object], missing: float) -> NDArray[Any]:
    """Rearrange the second axis from one list of names to another."""
    result = np.full((len(array), len(now), *array.shape[2:]), missing, dtype=array.dtype)
    places = {name: n for n, name in enumerate(was)}
    kept = [n for n, name in enumerate(now) if name in places]
    result[:, kept] = array[:, [places[now[n]] for n in kept]]
    return result
