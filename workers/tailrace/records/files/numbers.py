"""Decimal commas and thousands separators. The whole of a column decides what 1,234 means."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import DataError
from tailrace.records.files.cells import Cells

_SPACES = " '\u2019\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """The pattern of a number whose decimal mark is this one."""
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+"
    return rf"^[-+]?(\d*|{grouped})([{mark}]\d+)?([eE][-+]?\d+)?$"


class NumberSpelling:
    """Shown every run of a CSV file, it can then respell any of them as JSON would."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._path = path
        self._evidence: dict[str, Counter[str]] = {name: Counter() for name in names}
        """For each column and mark, the numbers that make sense only if it is the decimal mark."""
        self._doubts: dict[str, tuple[int, str]] = {}

    def survey(self, cells: Cells) -> None:
        for name, evidence in self._evidence.items() if cells.delimiter else ():
            column = cells.columns[name]
            if not _holds_any(column, ".,"):
                continue
            point, comma = (pc.match_substring_regex(_with_plain_minus(column), _number(m)) for m in ".,")
            evidence["."] += pc.and_not(point, comma).true_count
            evidence[","] += pc.and_not(comma, point).true_count
            # Semicolons come from places that write 1.234 for a thousand. Elsewhere a point is a point.
            doubtful = pc.match_substring_regex(column, "[.,]" if cells.delimiter == ";" else ",")
            i = pc.index(pc.and_(doubtful, pc.and_(point, comma)), True).as_py()
            if i >= 0:
                self._doubts.setdefault(name, (int(cells.lines[i]), pa.array(column)[i].as_py()))

    def respell(self, cells: Cells) -> None:
        """A cell that is not a number under its column's mark is left for the checks to refuse."""
        for name in self._evidence if cells.delimiter else ():
            mark, column = self._mark_of(name), cells.columns[name]
            if mark == "." and not _holds_any(column, f",\u2212{_SPACES}"):
                continue
            signed = _with_plain_minus(column)
            bare = pc.replace_substring_regex(signed, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
            is_number = pc.match_substring_regex(signed, _number(mark))
            cells.columns[name] = pc.if_else(is_number, pc.replace_substring(bare, mark, "."), column)

    def _mark_of(self, name: str) -> str:
        own = self._evidence[name]
        if own["."] != own[","]:
            return "." if own["."] > own[","] else ","
        marks = {mark for evidence in self._evidence.values() for mark in +evidence}
        if len(marks) == 1:
            return marks.pop()
        if name not in self._doubts:
            return "."
        line, text = self._doubts[name]
        whole = text.replace(",", "").replace(".", "")
        raise DataError(
            f"{self._path}: line {line}: {text!r} in column {name!r} could be {whole} or "
            f"{text.replace(',', '.')}, and no other number in the file settles it. "
            "Save the file with commas between cells, decimal points and no thousands separators."
        )


def respell_booleans(cells: Cells, names: Sequence[str]) -> None:
    """JSON's true and false are numbers to a model. CSV has only words for them."""
    for name in names if cells.delimiter else ():
        column = cells.columns[name]
        if _holds_any(column, "tfTF"):
            digits = pc.index_in(pc.ascii_lower(column), pa.array(["false", "true"])).cast(pa.string())
            cells.columns[name] = pc.coalesce(digits, column)


def _holds_any(column: pa.Array, characters: str) -> bool:
    text = bytes(column.buffers()[2] or b"")
    return any(character.encode() in text for character in characters)


def _with_plain_minus(column: pa.Array) -> pa.Array:
    return pc.replace_substring(column, "\u2212", "-")
