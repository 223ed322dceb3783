"""What a check says."""

from typing import Literal, NamedTuple

Status = Literal["pass", "warn", "fail"]

FEWEST_TO_JUDGE = 20
"""With fewer records, a bad share may be chance, and is only a warning."""


class Finding(NamedTuple):
    status: Status
    """`fail`: a worker would stop, or learn nothing. `warn`: it would run, and a person should look."""
    check: str
    message: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
