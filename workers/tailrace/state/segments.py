"""A segment: the events that one commit applied to a partition, and the answers that were served."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.engine.events import LABEL, ROW, Events
from tailrace.engine.stages.table import command_from
from tailrace.packing import pack
from tailrace.records.blocks import Block, FeatureBlock, LabelBlock, Reject
from tailrace.records.outputs import Answers
from tailrace.state.origin import Origin

Cursor = list[list[int]]
"""With rekeying: for each input, the next offset of each of its own partitions."""
Published = dict[str, int]
"""Where each output topic ended. An audit compares from there."""


class Offsets(NamedTuple):
    """The next record of each input to apply."""

    features: int
    labels: int = 0
    """It stays 0 in a topology with no labels."""


class JournalledRun(NamedTuple):
    """The arguments with which `Partition.apply` does the same again."""

    events: Events
    max_expirations: int
    served_before: Answers | None


@dataclass(slots=True)
class Redeploy:
    """From here on the partition runs under another topology."""

    origin: Origin
    lost: list[str]
    published: Published


@dataclass(slots=True)
class Segment:
    offsets: Offsets
    cursor: Cursor
    runs: list[JournalledRun | Redeploy]

    def to_bytes(self) -> bytes:
        runs = [_run_to_data(run) if isinstance(run, JournalledRun) else run for run in self.runs]
        return pack({"offsets": self.offsets, "cursor": self.cursor, "runs": runs})

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        runs = [
            Redeploy(**run | {"origin": Origin(**run["origin"])}) if "origin" in run else _run_from_data(run)
            for run in data["runs"]
        ]
        return cls(Offsets(*data["offsets"]), data["cursor"], runs)


def _run_to_data(run: JournalledRun) -> dict[str, Any]:
    events, features, labels = run.events, run.events.features, run.events.labels
    return {
        "kinds": events.kinds,
        "read": events.read,
        "times_ms": events.times_ms,
        "ahead_ms": events.ahead_ms,
        "row_ids": features.ids,
        "keys": features.keys,
        "numbers": features.numbers,
        "categories": features.categories,
        "rejected_rows": _rejected(features),
        "label_ids": labels.ids,
        "labels": labels.labels,
        "rejected_labels": _rejected(labels),
        "max_expirations": run.max_expirations,
        **(run.served_before._asdict() if run.served_before else {}),
        "commands": events.commands,
    }


def _rejected(block: Block) -> list[tuple[int, str | None, int]]:
    if not any(block.rejects):
        return []
    return [(i, reject.row_id, reject.ahead_ms) for i, reject in enumerate(block.rejects) if reject]


def _run_from_data(data: dict[str, Any]) -> JournalledRun:
    own_ms = data["times_ms"] + data["ahead_ms"]

    def common(kind: int, ids: list[str | None], keys: list[Any], rejected: list[Any]) -> list[Any]:
        rejects: list[Reject | None] = [None] * len(ids)
        for i, row_id, ahead_ms in rejected:
            rejects[i] = Reject("see the rejects topic", "", row_id, ahead_ms=ahead_ms)
        # A replay publishes no rejects, so it needs no record's own offset.
        return [np.full(len(ids), -1), own_ms[data["kinds"] == kind], keys, ids, rejects]

    rows = common(ROW, data["row_ids"], data["keys"], data["rejected_rows"])
    labels = common(LABEL, data["label_ids"], [None] * len(data["labels"]), data["rejected_labels"])
    events = Events(
        data["kinds"],
        data["read"],
        data["times_ms"],
        FeatureBlock(*rows, data["numbers"], data["categories"]),  # type: ignore[call-arg]
        LabelBlock(*labels, data["labels"]),  # type: ignore[call-arg]
        list(map(command_from, data["commands"])),
    )
    return JournalledRun(
        events, data["max_expirations"], Answers(data["votes"], data["served"], data["by_stage"])
    )
