"""From sums to metrics. A metric that the sums do not define is None."""

import math

import numpy as np

from tailrace.compiled import Floats

Metrics = dict[str, float | None]


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def error_sizes(absolute: float, squared: float, rows: float) -> Metrics:
    mean_square = ratio(squared, rows)
    return {"mae": ratio(absolute, rows), "rmse": mean_square and math.sqrt(mean_square)}


def retrieval(hits: float, called: float, true: float) -> Metrics:
    """Of one class: how often it was rightly called, called, and true."""
    return {
        "precision": ratio(hits, called),
        "recall": ratio(hits, true),
        "f1": ratio(2 * hits, called + true),
    }


def kappa(hits: float, rivals_hits: float, rows: float) -> float | None:
    """The share of a rival's mistakes that are avoided."""
    # Weighted sums carry rounding, which must not pass for a mistake.
    return (
        None
        if math.isclose(rivals_hits, rows, rel_tol=1e-12)
        else ratio(hits - rivals_hits, rows - rivals_hits)
    )


def roc_auc(negatives: Floats, positives: Floats) -> float | None:
    """Both count rows by rising score. Rows that share a place are tied."""
    ordered_pairs = float((positives * (negatives.cumsum() - negatives / 2)).sum())
    return ratio(ordered_pairs, float(positives.sum()) * float(negatives.sum()))


def pr_auc(negatives: Floats, positives: Floats) -> float | None:
    """Average precision, which unlike a trapezoid does not flatter a rare event. No place may be empty."""
    found = positives[::-1]
    precisions = np.cumsum(found) / np.cumsum(found + negatives[::-1])
    return ratio(float((found * precisions).sum()), float(found.sum()))
