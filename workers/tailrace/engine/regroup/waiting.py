"""Streams the waiting rows of several partitions into one, in order of deadline.

Memory holds about a page of each partition's spilled rows at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.engine.join.ledger import CONTENT
from tailrace.engine.join.merge import Head, certain
from tailrace.engine.partition import Partition
from tailrace.engine.pending.spilled import PAGE_ROWS, SpilledRows
from tailrace.engine.regroup.adoption import Adoption
from tailrace.engine.regroup.early import EarlyLearning
from tailrace.engine.regroup.joins import UnitedJoins

IsOwn = Callable[[list[Any]], NDArray[np.bool_]]
Entries = NDArray[Any]
"""Of a ledger. Each one's tag is its row's slot."""


def count_own(partition: Partition, column: str, is_own: IsOwn) -> int:
    def among(slots: Ints) -> int:
        return int(np.count_nonzero(is_own(partition.table[column][slots].tolist()))) if len(slots) else 0

    pages = partition.spilled.by_page() if partition.spilled else ()
    return sum(among(page["tag"]) for page in pages) + among(partition.join.waiting_slots())


def gather(
    result: Partition,
    partitions: Sequence[Partition],
    column: str,
    is_own: IsOwn,
    spilled: SpilledRows,
    memory_bytes: int,
    joins: UnitedJoins | None,
) -> list[int]:
    """`result` is one of the partitions. Return how many rows each has given."""
    adoption = Adoption(result)
    early = EarlyLearning(result) if joins and result.topology.labels.early else None
    sources = [_own_rows(partition, column, is_own, adoption) for partition in partitions]
    result.spilled = spilled
    result.pending.use_spilled(spilled)
    most_in_memory = max(result.pending.rows_within(memory_bytes), spilled.rows_to_a_page)

    kept = np.zeros(len(partitions), np.int64)
    in_memory = [np.zeros(0, CONTENT)]
    for merged, origins in _by_deadline(sources):
        kept += np.bincount(origins, minlength=len(partitions))
        entries = merged
        if joins:
            had_label = ~np.isnan(merged["label"])
            is_cancelled = joins.give_parked_labels(merged)
            result.table.release(merged["tag"][is_cancelled])
            entries = merged[~is_cancelled]
            joins.losses.note(entries, origins[~is_cancelled])
            if early:
                is_adopted = origins != partitions.index(result)
                early.learn(entries, is_adopted[~is_cancelled], had_label[~is_cancelled])
        in_memory.append(entries)
        if sum(map(len, in_memory)) >= most_in_memory + spilled.rows_to_a_page:
            in_memory = [_spill(np.concatenate(in_memory), spilled, most_in_memory)]
    if early:
        early.finish()
    result.join.add_waiting(_spill(np.concatenate(in_memory), spilled, most_in_memory))
    counts: list[int] = kept.tolist()
    return counts


def _spill(entries: Entries, spilled: SpilledRows, most_in_memory: int) -> Entries:
    while len(entries) >= most_in_memory:
        spilled.spill(entries[: spilled.rows_to_a_page])
        entries = entries[spilled.rows_to_a_page :]
    return entries


def _own_rows(partition: Partition, column: str, is_own: IsOwn, adoption: Adoption) -> Iterator[Entries]:
    """Some rows at a time, oldest first, in slots of the new partition's table."""
    pages = partition.spilled.by_page() if partition.spilled else iter(())
    in_memory = partition.join.take_oldest(partition.join.waiting_in_memory)

    def own(entries: Entries) -> Entries:
        chosen = entries[is_own(partition.table[column][entries["tag"]].tolist())]
        return adoption.copied(partition, chosen) if len(chosen) else chosen

    def batches() -> Iterator[Entries]:
        yield from map(own, pages)
        for start in range(0, len(in_memory), PAGE_ROWS):
            entries = in_memory[start : start + PAGE_ROWS]
            copies = own(entries)
            partition.table.release(entries["tag"])
            yield copies

    return filter(len, batches())


def _by_deadline(sources: Sequence[Iterator[Entries]]) -> Iterator[tuple[Entries, Ints]]:
    """Also give the number of each row's source. The rows of one source keep their order."""
    heads = {
        number: head for number, source in enumerate(sources) if (head := next(source, None)) is not None
    }
    while heads:
        deadlines_ms = {number: np.maximum.accumulate(head["deadline_ms"]) for number, head in heads.items()}
        counts, _ = certain([Head(own, int(own[-1])) for own in deadlines_ms.values()])
        taken = dict(zip(heads, counts, strict=True))
        entries = np.concatenate([heads[number][:count] for number, count in taken.items()])
        ranks_ms = np.concatenate([deadlines_ms[number][:count] for number, count in taken.items()])
        order = np.argsort(ranks_ms, kind="stable")
        yield entries[order], np.repeat(list(taken), counts)[order]

        for number, count in taken.items():
            rest = heads[number][count:] if count < len(heads[number]) else next(sources[number], None)
            if rest is None:
                del heads[number]
            else:
                heads[number] = rest
