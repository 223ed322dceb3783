"""Shares one period's examples among models, so that as many threads as possible reach their targets."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.engine.stages.budget.threads import Thread


class Claim(NamedTuple):
    thread: Thread | None
    least: float = 0.0
    """What it gets in any case: no more than an equal share."""


def schedule(claims: Sequence[Claim], units: float, most: float, period: int) -> list[float]:
    """Return each claim's part of `units`. None can use more than `most`.

    A thread gets an equal share until it has a learning curve. The others are funded in the order of their
    importance over their need, and one that cannot finish in time is paused. What is left is shared equally.
    """
    equal, amounts = min(units / len(claims), most), [claim.least for claim in claims]
    known = []
    for n, (thread, _) in enumerate(claims):
        if thread and (need := thread.need()) is None:
            amounts[n] = equal
        elif thread and need is not None:
            known.append((max(need, equal), n, thread))

    spare, promised = units - sum(amounts), 0.0
    for need, n, thread in sorted(known, key=lambda own: (own[0] / own[2].importance, own[1])):
        periods_left = thread.deadline - period
        if need <= most * periods_left and promised + need <= units * periods_left:
            promised += need
            more = max(min(need - amounts[n], most - amounts[n], spare), 0)
            amounts[n], spare = amounts[n] + more, spare - more
    rest = share_equally(max(spare, 0), [most - amount for amount in amounts])
    return [amount + more for amount, more in zip(amounts, rest, strict=True)]


def share_equally(units: float, rooms: Sequence[float]) -> list[float]:
    """What one has no room for goes to the others.

    >>> share_equally(10, [1, 9, 9])
    [1, 4.5, 4.5]
    """
    parts = [0.0] * len(rooms)
    for done, n in enumerate(sorted(range(len(rooms)), key=rooms.__getitem__)):
        parts[n] = min(rooms[n], units / (len(rooms) - done))
        units -= parts[n]
    return parts
