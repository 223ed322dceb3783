"""Counts, sums and times since the last row, for each entity, over one input partition's rows.

A row's values depend only on the accepted rows before it in that partition, and never on one whose time is
later than its own.
"""

from dataclasses import replace

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.pending.window_history import COUNT, MOST_OVERTAKEN, SINCE_LAST, SUM, WindowHistory
from tailrace.parts import Part, State, Stored
from tailrace.records.blocks import FeatureBlock
from tailrace.records.inputs import history_inputs, status_column
from tailrace.topology.features import Features
from tailrace.topology.values import LARGEST_NUMBER

_ANSWERS = {"count": COUNT, "sum": SUM, "since_last": SINCE_LAST}


class Windows(Part, kind="windows"):
    def __init__(self, features: Features) -> None:
        self._features = features
        numbers = features.numbers
        self.status = status_column(features)
        self.most_overtaken = MOST_OVERTAKEN
        """It is 0 while a journal of format 3 is replayed, where a late row overtook none."""
        self._histories: dict[str, WindowHistory] = {}
        self._columns: list[list[tuple[int, str]]] = []
        for per, of in features.histories:
            own = {name: kind for name, kind in features.windows.items() if (kind.per, kind.of) == (per, of)}
            spans_ms = [kind.over_ms or 0 for kind in own.values()]
            self._histories[f"{per}\0{of or ''}"] = WindowHistory(spans_ms, features.max_window_rows)
            self._columns.append([(numbers.index(name), kind.type) for name, kind in own.items()])

    @property
    def rows(self) -> int:
        return sum(map(len, self._histories.values()))

    def filled(self, numbers: Floats, times_ms: Ints) -> Floats:
        """Take accepted rows' numbers. Return a copy with the windows' values and their status."""
        numbers, inputs = numbers.copy(), history_inputs(self._features, numbers)
        numbers[:, self.status] = 0
        for history, columns, own in zip(self._histories.values(), self._columns, inputs, strict=True):
            values, short = history.play(own[0].copy(), own[1].copy(), times_ms.copy(), self.most_overtaken)
            numbers[short, self.status] = 1
            for answers, (column, kind) in zip(values.swapaxes(0, 1), columns, strict=True):
                with np.errstate(invalid="ignore"):
                    mean = kind == "mean"
                    numbers[:, column] = (
                        answers[:, SUM] / answers[:, COUNT] if mean else answers[:, _ANSWERS[kind]]
                    )
                np.clip(numbers[:, column], -LARGEST_NUMBER, LARGEST_NUMBER, out=numbers[:, column])
        return numbers

    def over(self, block: FeatureBlock) -> FeatureBlock:
        """The block with its windows filled in. Refused records count for nothing."""
        accepted, numbers = np.fromiter(map(bool, block.ids), np.bool_), block.numbers.copy()
        numbers[accepted] = self.filled(numbers[accepted], block.times_ms[accepted])
        return replace(block, numbers=numbers)

    def compile(self) -> None:
        WindowHistory([1], 1).play(np.empty(0), np.empty(0), np.empty(0, np.int64))

    @property
    def histories(self) -> Stored[dict[str, State]]:
        return {name: history.state() for name, history in self._histories.items()}

    @histories.setter
    def histories(self, states: dict[str, State]) -> None:
        """A history that a redeploy has added starts empty."""
        for name in self._histories.keys() & states.keys():
            self._histories[name].load(states[name])
