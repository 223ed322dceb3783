"""A table as text, for both the terminal and the report."""

from typing import NamedTuple


class Grid(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    caption: str
