"""Markdown on standard output; progress and failures on standard error."""

import contextlib
import sys

from benchmarks.kafka.errors import BenchmarkError


def progress(message):
    print(message, file=sys.stderr, flush=True)


class Report:
    def __init__(self):
        self.failed = []

    @contextlib.contextmanager
    def attempt(self, what):
        """Carry on after a failure, so that one broken system does not cost the figures of the rest."""
        try:
            yield
        except BenchmarkError as error:
            self.failed.append(what)
            progress(f"FAILED {what}: {error}")

    def table(self, title, header, rows):
        alignment = ["---"] + ["--:"] * (len(header) - 1)
        lines = [f"| {' | '.join(cells)} |" for cells in [header, alignment, *rows]]
        print(f"## {title}", "", *lines, "", sep="\n", flush=True)
