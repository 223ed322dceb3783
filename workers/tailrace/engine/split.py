"""Splits a partition. Each part has its models, and the waiting rows that are now its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.engine.partition import Partition

IsOwn = Callable[[list[Any]], NDArray[np.bool_]]


def part_of(whole: Partition, column: str, is_own: IsOwn, *, is_new: bool) -> Partition:
    """`is_own` is given rows' `ids` or `keys`. The whole is used up.

    A parked label is known only by the hash of its id, so every part gets it.
    """
    if spilled := whole.spilled:
        spilled.keep_only(lambda slots: is_own(whole.table[column][slots].tolist()))
        while spilled.tidy():
            pass
    part, state = Partition(whole.topology, whole.spilled), whole.state()
    own = np.flatnonzero(is_own(state["table"][column]))
    state["table"] = {
        name: [values[i] for i in own] if isinstance(values, list) else values[own]
        for name, values in state["table"].items()
    }
    state["join"]["waiting"] = state["join"]["waiting"][own]
    state["join"]["waiting"]["tag"] = np.arange(len(own))
    if is_new:
        _forget_the_past(state, part)
    part.load(state)
    if is_new:
        part.scores.forget_totals()
    return part


def _forget_the_past(state: dict[str, Any], fresh: Partition) -> None:
    """Figures add up over partitions, so only the part that keeps its number keeps them."""
    join = state["join"]
    join["tally"] = np.zeros_like(join["tally"])
    join["skew"]["next_alert_row"] = 0
    for count in ("rows", "labels", "refused", "forgotten", "last_parked"):
        join["progress"][count] = 0
    state["scalars"]["_learned"], state["watch"] = 0, None
    state["observers"].pop("segments", None)
    state["observers"].pop("active", None)
    state["budget"] = None
    state["newcomers"] = fresh.newcomers.state()
    if retrained := state["retrained"]:
        chunks, shift, totals, _, _, changes = retrained["scalars"]
        retrained["scalars"] = (chunks, shift, np.zeros_like(totals), None, 0, changes)
        for seat in retrained["seats"].values():
            seat["shadow"] = seat["shadow"] and _without_evidence(seat["shadow"])
            seat["promoted"] = list(map(_without_evidence, seat["promoted"]))


def _without_evidence(version: dict[str, Any]) -> dict[str, Any]:
    return {name: version[name] for name in ("number", "data", "weight")}
