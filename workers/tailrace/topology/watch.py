"""The `watch` block of a topology."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated

from pydantic import Field

from tailrace.topology.durations import DurationMs
from tailrace.topology.sections import Section


class Watching(Section):
    """Monitoring that needs no labels: drift of the inputs and the predictions, and missing values."""

    enabled: bool = True
    """`watch: off` is short for false."""
    threshold: float = Field(default=0.1, gt=0, lt=1)
    """The share of a window's rows that must lie beyond the usual, in three windows running."""
    window_ms: DurationMs = Field(default="5m", alias="window")  # type: ignore[assignment]
    """The least event time in a window, which also has at least 500 rows. The first ones are shorter."""
    season_ms: DurationMs = Field(default="7d", alias="season")  # type: ignore[assignment]
    """The longest cycle in the data. What came in two of the last four seasons is usual."""
    ignore: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default=[])
    """Fields whose values are meant to move on, such as a month. They are still watched for gaps."""

    def require_known(self, fields: Collection[str]) -> None:
        for name in self.ignore:
            if name not in fields:
                hint = "".join(f". Did you mean {near!r}" for near in get_close_matches(name, fields, 1))
                raise ValueError(f"watch.ignore: {name!r} is not in features.fields{hint}")


def from_switch(given: object) -> object:
    if given is None:
        return {}
    return {"enabled": given} if isinstance(given, bool) or given in ("on", "off") else given
