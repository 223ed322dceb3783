"""Progress on standard error: a bar on a terminal, and in a log a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 10


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def row_progress(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of rows done."""
    of_total = f" of {total:,}" if total else ""
    if not sys.stderr.isatty():
        last_line = time.monotonic()

        def log(rows: int) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                note(f"{activity}: {rows:,}{of_total} rows")

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    done = TextColumn(f"{{task.completed:,.0f}}{of_total} rows")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), done, TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda rows: bar.update(task, completed=rows)
