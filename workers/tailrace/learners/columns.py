"""Lays River's feature dicts out as the columns that a player reads."""

import math
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from tailrace.compiled import Codes, Floats

MAX_FIELDS = 512
MAX_CODES = 1000
MAX_SIZE = 1e18


def is_number(value: object) -> bool:
    return isinstance(value, float | int | np.bool_ | Real)


class Columns:
    """Gives each feature a column, and each string a code, in order of first appearance.

    Strings are categories. Any value that is neither a string nor a number of sane size is missing,
    and so are features and strings past their caps.
    """

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.categories: dict[Hashable, int] = {}
        self._codes: list[dict[str, int]] = []

    def admit(self, x: Mapping[Any, Any]) -> None:
        """Make room for what is new in `x`."""
        new = []
        for name, value in x.items():
            if not isinstance(value, str):
                if name not in self.numbers and is_number(value):
                    new.append(name)
            elif name not in self.categories:
                new.append(name)
            elif len(codes := self._codes[self.categories[name]]) < MAX_CODES:
                codes.setdefault(value, len(codes))

        # Sorted, so that the order of a dict's keys changes nothing.
        room = MAX_FIELDS - len(self.numbers) - len(self.categories)
        for name in sorted(new, key=repr)[:room]:
            if isinstance(x[name], str):
                self.categories[name] = len(self.categories)
                self._codes.append({x[name]: 0})
            else:
                self.numbers[name] = len(self.numbers)

    def write(self, x: Mapping[Any, Any], numbers: Floats, categories: Codes) -> None:
        """Fill one row from `x`."""
        numbers.fill(math.nan)
        categories.fill(-1)
        for name, value in x.items():
            if isinstance(value, str):
                if (column := self.categories.get(name)) is not None:
                    categories[column] = self._codes[column].get(value, -1)
            elif name in self.numbers and is_number(value) and abs(value) <= MAX_SIZE:
                numbers[self.numbers[name]] = value
