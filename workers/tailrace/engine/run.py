"""What the vote is given for one run, and what it fills in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Ints


class Steps(NamedTuple):
    """A plan as arrays."""

    first: int
    slots: Ints
    labels: Floats
    clocks_ms: Ints
    predicted: Ints
    """This and the next are the numbers of the steps that predict, and of those that learn."""
    learned: Ints
    early: NDArray[Any] | None = None
    """See `Plan`."""

    def early_before(self, start: int, end: int) -> NDArray[Any] | None:
        """The early lessons that come just before these steps."""
        if self.early is None:
            return None
        return self.early[slice(*np.searchsorted(self.early["step"], [self.first + start, self.first + end]))]


class Made(NamedTuple):
    """For each row that is predicted, what its tape fills in."""

    cold: NDArray[np.bool_]
    retrained: Floats | None
