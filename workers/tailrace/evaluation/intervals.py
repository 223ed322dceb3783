"""How sure a difference is, where neighbouring rows are alike."""

from dataclasses import dataclass

import numpy as np

from tailrace.compiled import Floats

BATCHES = 12
FEWEST_BATCHES, FEWEST_ROWS = 4, 100
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """A mean over rows, with its 95% interval. The bounds are None where the rows are too few to tell."""

    mean: float
    low: float | None
    high: float | None

    @property
    def sign(self) -> int:
        """0 unless the whole interval lies on one side of zero."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)


def gap(ours: Floats, theirs: Floats) -> Floats:
    """Without what is only rounding, which can be steady enough to pass for a finding."""
    return np.where(np.isclose(ours, theirs, rtol=1e-12, atol=0), 0, ours - theirs)


def batch_means(rows: Floats, sums: Floats) -> Difference:
    """From the rows and the summed differences of consecutive stretches of time.

    Rows that are close in time share their luck. Long stretches hardly do, so their spread is the error.
    """
    from scipy.special import stdtrit

    batches, mean = len(rows), float(sums.sum() / rows.sum())
    if batches < FEWEST_BATCHES or rows.sum() < FEWEST_ROWS:
        return Difference(mean, None, None)
    error = np.sqrt(((sums - mean * rows) ** 2).sum() * batches / (batches - 1)) / rows.sum()
    margin = float(stdtrit(batches - 1, (1 + CONFIDENCE) / 2) * error)
    return Difference(mean, mean - margin, mean + margin)


def wilcoxon_p(ours: list[float], theirs: list[float]) -> float:
    """Two-sided, by the signed-rank test over pairs."""
    from scipy.stats import wilcoxon

    return 1.0 if ours == theirs else float(wilcoxon(ours, theirs).pvalue)
