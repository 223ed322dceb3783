"""Compares two topologies on the rows that both scored."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.backtesting.partition_run import RowScores
from tailrace.backtesting.result import Comparison, Result
from tailrace.evaluation.bins import Bins
from tailrace.evaluation.intervals import BATCHES, batch_means, gap, wilcoxon_p
from tailrace.evaluation.prequential import MOST_TIME_BINS
from tailrace.evaluation.scored import MAIN_LOSS
from tailrace.records.blocks import FOREVER
from tailrace.records.files.spool import SortedTables
from tailrace.topology import Topology

_KEYS = ("rank", "line", "time", "label")


class ScoreFile:
    """Each scored row's metrics, on disk by offset: two topologies need not learn rows in the same order."""

    def __init__(self) -> None:
        self.tables = SortedTables()

    def add(self, scores: RowScores) -> None:
        keys = dict(zip(_KEYS, (scores.offsets, scores.offsets, scores.times_ms, scores.labels), strict=True))
        self.tables.add(pa.table(keys | scores.values))

    def close(self) -> None:
        self.tables.close()


def meaning_of_labels(topology: Topology) -> tuple[object, ...]:
    labels = topology.labels
    return topology.task, labels.field, labels.spellings, labels.default, labels.minus, labels.unit


def answer_one_question(first: Topology, other: Topology, *, over_topics: bool) -> bool:
    def question(topology: Topology) -> object:
        topics = (topology.features.topic, topology.labels.topic, topology.kafka.get("bootstrap.servers"))
        return meaning_of_labels(topology), over_topics and topics

    return question(first) == question(other) and not first.is_unsupervised


def compare(ours: Result, our_scores: ScoreFile, first: Result, first_scores: ScoreFile) -> Comparison | None:
    """None if they share no row, or disagree on a label, as two waits do under `labels.default`."""
    apart = [result.pending for result in (ours, first) if result.pending and not result.pending.in_metrics]
    until_ms = min((pending.after for pending in apart), default=FOREVER)
    bins, names = None, list[str]()
    for table, theirs in _paired(our_scores, first_scores):
        names, times_ms = table.column_names[len(_KEYS) :], table["time"].to_numpy()
        counted = times_ms <= until_ms
        if (table["label"].to_numpy() != theirs["label"].to_numpy())[counted].any():
            return None
        bins = bins or Bins(MOST_TIME_BINS, len(names))
        gaps = [gap(table[name].to_numpy(), theirs[name].to_numpy())[counted] for name in names]
        bins.add(times_ms[counted], *gaps)
    if bins is None or not len(bins.sums):
        return None
    rows, *sums = bins.groups(BATCHES).T
    differences = {name: batch_means(rows, summed) for name, summed in zip(names, sums, strict=True)}
    shared = int(rows.sum())
    unshared = ours.scored + first.scored - 2 * shared
    return Comparison(first.title, shared, unshared, differences, _over_copies(ours, first, shared))


def _paired(ours: ScoreFile, theirs: ScoreFile) -> Iterator[tuple[pa.Table, pa.Table]]:
    sides = iter(ours.tables), iter(theirs.tables)
    heads = [next(side, None) for side in sides]
    while heads[0] is not None and heads[1] is not None:
        ranks, other = heads[0]["rank"].to_numpy(), heads[1]["rank"].to_numpy()
        _, own_rows, other_rows = np.intersect1d(ranks, other, assume_unique=True, return_indices=True)
        yield heads[0].take(own_rows), heads[1].take(other_rows)
        behind = int(other[-1] < ranks[-1])
        heads[behind] = next(sides[behind], None)


def _over_copies(ours: Result, first: Result, shared_rows: int) -> float | None:
    """Copies are pairs only where they were tested on the same rows."""
    if not (ours.cross_validation and first.cross_validation and ours.scored == first.scored == shared_rows):
        return None
    losses, theirs = (
        [copy[MAIN_LOSS[ours.task]] or 0.0 for copy in validated.copies]
        for validated in (ours.cross_validation, first.cross_validation)
    )
    return wilcoxon_p(losses, theirs)
