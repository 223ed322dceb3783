"""A warm start as the partition sees it: batches of history, which come as journalled commands.

A batch is whole in itself. Its rows are predicted and learned in the order of their times, and none goes on
waiting. So it touches no count and no score, and a restore can go on after any batch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tailrace.compiled import Ints
from tailrace.engine.commands import Command
from tailrace.engine.stages.stage import Stage
from tailrace.parts import Stored
from tailrace.records.blocks import FeatureBlock, LabelBlock
from tailrace.records.outputs import Alert, Notice


@dataclass(frozen=True, slots=True)
class HistoryProgress:
    before_ms: int | None = None
    """The time of the partition's first row. Nothing is learned that was not known before it."""
    rows: int = 0
    """How many of the file's have been gone through."""
    learned: int = 0
    too_recent: int = 0
    """The file's rows from `before_ms` on."""
    is_done: bool = False

    def notice(self) -> Notice:
        message = f"The partition learned {self.learned:,} of {self.rows:,} rows of history."
        if self.too_recent:
            message += f" Another {self.too_recent:,} are no older than its first row, and were left out."
        return Notice("warm_started", message, {"rows": self.learned, "too_recent": self.too_recent})


class Pretrain(Command, frozen=True, tag="pretrain"):
    rows: FeatureBlock
    labels: list[Any]
    """For each row, or None where it is not to be learned."""
    known_ms: Ints
    progress: HistoryProgress
    """Once these have been learned."""


class WarmStartStage(Stage, kind="warm_start"):
    """The journal does not name the file, so this stage is always there to replay its commands."""

    commands = (Pretrain,)

    progress: Stored[HistoryProgress] = HistoryProgress()

    def handle(self, command: Command) -> Iterable[Alert]:
        assert isinstance(command, Pretrain)
        rows = command.rows
        labels = LabelBlock(rows.offsets, command.known_ms, rows.keys, rows.ids, rows.rejects, command.labels)
        alerts = self.context.pretrain(rows, labels)
        self.progress = command.progress
        if self.progress.is_done:
            alerts.append(self.progress.notice().at(0, self.progress.before_ms or 0))
        return alerts
