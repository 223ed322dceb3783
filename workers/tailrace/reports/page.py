"""A page is sections of blocks. Every string in it is shown as text, whatever it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import ClassVar, Literal

from tailrace.text import printable


@dataclass(frozen=True)
class ClaimBox:
    kind: ClassVar = "claim"
    tone: Literal["good", "unclear", "bad"]
    claim: str
    evidence: str


@dataclass(frozen=True)
class Note:
    kind: ClassVar = "note"
    text: str
    caution: bool = False


@dataclass(frozen=True)
class Tiles:
    kind: ClassVar = "tiles"
    tiles: Sequence[tuple[str, str, str]]
    """Each has a name, a figure, and a line below it."""


@dataclass(frozen=True)
class Grid:
    """A table as text."""

    kind: ClassVar = "table"
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first cell names its row."""
    caption: str = ""
    prose: bool = False
    """The last column holds sentences, and not figures."""
    wide: bool = True


@dataclass(frozen=True)
class Chart:
    kind: ClassVar = "chart"
    caption: str
    svg_base64: str
    wide: bool


Block = ClaimBox | Note | Tiles | Grid | Chart


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[Block]
    """Blocks that are not wide stand side by side."""
    is_part: bool = False
    """It heads the sections that follow."""


def render(title: str, subtitle: str, sections: Sequence[PageSection]) -> str:
    import jinja2  # A terminal shows grids too, and needs no template.

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title, subtitle=subtitle, sections=[part for part in sections if part.blocks]
    )
