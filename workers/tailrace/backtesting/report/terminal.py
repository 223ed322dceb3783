"""Text and tables for a terminal. All text is given to Rich as `Text`, so none is read as markup."""

from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tailrace.reports.page import Grid
from tailrace.text import printable

STYLES = {-1: "bold green", 0: "bold yellow", 1: "bold red"}
"""By a verdict's sign."""


def plain(text: str, style: str = "") -> Text:
    r"""Text that cannot act on the terminal.

    >>> print(plain("[red]\x1b[2J").plain)
    [red]\x1b[2J
    """
    return Text(printable(text), style)


def compact_table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def table_of(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    """The first cell names its row, and the rest are figures."""
    table = compact_table()
    for n, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if n else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def captioned(grid: Grid) -> RenderableType:
    return Group(plain(grid.caption, "dim"), table_of(grid.headings, grid.rows))
