"""What a partition and its observers agree on.

An observer follows the vote and never changes it. A replay shows it the answers that were served, so
all that it gives must follow from its state and the steps alone, however they are cut into runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tailrace.engine.join import Plan
from tailrace.engine.pending.rows import Rows
from tailrace.engine.run import Steps
from tailrace.learners.tape import Layout
from tailrace.models.table import Table
from tailrace.records.blocks import FeatureBlock
from tailrace.records.outputs import Alert, Documents
from tailrace.topology import Topology
from tailrace.topology.values import Class


class Setting(NamedTuple):
    """What an observer is made from."""

    topology: Topology
    table: Table
    """It may add columns of numbers. They hold zeros for rows that were predicted before it came."""
    rows: Rows
    layout: Layout
    classes: Sequence[Class]


class Played(NamedTuple):
    """One run, while the table still holds the rows that it learned and dropped."""

    rows: FeatureBlock
    """Those that were predicted."""
    plan: Plan
    steps: Steps
    new_classes: list[int]
    """The numbers of the steps that learn a class for the first time."""
    cold: NDArray[np.bool_]
    """For each row that was predicted."""


@dataclass(slots=True)
class Observed:
    """What the observers add to one run's outputs."""

    fields: dict[str, list[Any]] = field(default_factory=dict)
    """Further fields of the predictions, with a value for each."""
    documents: dict[str, Documents] = field(default_factory=dict)
    """Records of further outputs, by their role."""
    alerts: list[Alert] = field(default_factory=list)


class Observer(Protocol):
    def observe(self, played: Played, observed: Observed) -> None:
        """A run may have no steps: that is how its kernels are compiled."""

    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None:
        """Take up a state, on a fresh instance of the same settings."""
