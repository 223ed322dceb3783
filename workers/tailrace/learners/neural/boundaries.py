"""Where one task ends and the next begins."""

from tailrace.compiled import Codes
from tailrace.parts import Data, Part, Stored

FALSE_ALARM_RATE = 0.002
"""ADWIN's delta, where drift alarms mark the boundaries."""


class NewTasks(Part, kind="new_tasks", version=2):
    """A boundary lies before the first label of each task but the first. A task that returns makes none,
    so late labels may mix two tasks for a while."""

    _seen: Stored[dict[int, None]]

    @classmethod
    def migrated(cls, data: Data, version: int) -> Data:
        return {"seen": dict.fromkeys(data["seen"].tolist())}

    def __init__(self) -> None:
        self._seen = {}

    def starts(self, tasks: Codes) -> list[int]:
        """Return the rows before which a boundary lies."""
        found = []
        for row, task in enumerate(tasks.tolist()):
            if task >= 0 and task not in self._seen:
                found += [row] if self._seen else []
                self._seen[task] = None
        return found
