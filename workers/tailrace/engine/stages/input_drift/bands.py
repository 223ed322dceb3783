"""Compares a window with the band that past windows' quantiles have swept out.

A test against one pooled reference assumes independent rows, and fails at every rush hour. The band
is as wide as windows have really differed, so cycles and slow wandering are part of what is usual.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, helper, lean_kernel

QUANTILES = 9
"""The deciles. A band has one more entry, for the share of missing values."""
LOW, HIGH = 0, 1
VALUES, GAPS = 0, 1
"""The two checks of each column."""

MARGIN = 0.25
"""A band is widened on each side by this much of its width."""
FEWEST_VALUES = 64
WINDOWS_TO_LEARN = 10
WINDOWS_RUNNING = 3
WINDOWS_TO_ACCEPT = 24

CHECK = [
    ("score", "<f8"),
    ("windows", "<i8"),
    ("one_valued", "<i8"),
    # How many windows running have been beyond the band, or within it.
    ("beyond", "<i8"),
    ("within", "<i8"),
    ("holds", "?"),
    ("raised", "?"),
]


def empty_bands(*shape: int) -> Floats:
    """[..., low or high, quantile]"""
    bands = np.full((*shape, 2, QUANTILES + 1), np.inf)
    bands[..., HIGH, :] = -np.inf
    return bands


def recurring(seasons: Floats) -> Floats:
    """What at least two seasons have reached, so that one bad week does not become usual."""
    ordered = np.sort(seasons * [[1], [-1]], axis=0)
    bands: Floats = np.where(np.isinf(ordered[1]), ordered[0], ordered[1]) * [[1], [-1]]
    return bands


@lean_kernel
def judge(
    ordered: Floats,
    usual: Floats,
    season: Floats,
    first_season: bool,
    threshold: float,
    watched: NDArray[np.bool_],
    checks: Any,
    missing: Floats,
) -> bool:
    """`ordered` is [column, sorted values with NaN last]. Return whether any check has raised an alert."""
    raised = False
    for column in range(len(ordered)):
        values, band, swept = ordered[column], usual[column], season[column]
        count = _count_up_to(values, np.inf, True)
        missing[column] = 1 - count / len(values)

        check = checks[column, GAPS]
        check.score = 0.0
        if check.windows >= WINDOWS_TO_LEARN and watched[column, GAPS]:
            check.score = max(missing[column] - band[HIGH, QUANTILES] - _margin(band, QUANTILES), 0.0)
        raised |= _follow(check, threshold)
        if not _may_be_a_burst(check):
            _sweep(swept, QUANTILES, missing[column])
        if first_season:
            _learn(check, band, swept, QUANTILES, QUANTILES + 1)

        check = checks[column, VALUES]
        check.score, check.raised = 0.0, False
        if count < FEWEST_VALUES:
            check.holds, check.beyond = False, 0
            continue
        one_valued = values[0] == values[count - 1]
        # Until a whole cycle has been seen, a field that steps from one value to the next may be a calendar.
        calendar = first_season and one_valued and 2 * check.one_valued >= check.windows
        if check.windows >= WINDOWS_TO_LEARN and watched[column, VALUES] and not calendar:
            check.score = _share_beyond(values[:count], band)
        check.one_valued += one_valued
        raised |= _follow(check, threshold)
        if not _may_be_a_burst(check):
            for q in range(QUANTILES):
                _sweep(swept, q, _quantile(values[:count], q))
        if first_season or check.windows <= WINDOWS_TO_LEARN:
            _learn(check, band, swept, 0, QUANTILES)
    return raised


@helper
def _share_beyond(values: Floats, band: Floats) -> float:
    """The Kolmogorov-Smirnov distance from the window to the widened band."""
    worst = 0.0
    for q in range(QUANTILES):
        level, own = (q + 1) / (QUANTILES + 1), _quantile(values, q)
        low, high = band[LOW, q] - _margin(band, q), band[HIGH, q] + _margin(band, q)
        if low <= high and own < low:
            worst = max(worst, _count_up_to(values, low, False) / len(values) - level)
        elif low <= high < own:
            worst = max(worst, level - _count_up_to(values, high, True) / len(values))
    return worst


@helper
def _quantile(values: Floats, q: int) -> float:
    value: float = values[len(values) * (q + 1) // (QUANTILES + 1)]
    return value


@helper
def _margin(band: Floats, q: int) -> float:
    width: float = band[HIGH, q] - band[LOW, q]
    return MARGIN * width


@helper
def _count_up_to(values: Floats, limit: float, inclusive: bool) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        below = (values[middle] < limit) | (inclusive & (values[middle] == limit))
        low, high = (middle + 1 if below else low), (high if below else middle)
    return low


@helper
def _sweep(band: Floats, q: int, value: float) -> None:
    band[LOW, q], band[HIGH, q] = min(band[LOW, q], value), max(band[HIGH, q], value)


@helper
def _follow(check: Any, threshold: float) -> bool:
    """An alert is raised once, and holds until as many windows running are well back."""
    check.windows += 1
    check.beyond = check.beyond + 1 if check.score > threshold else 0
    check.within = check.within + 1 if check.score <= threshold / 2 else 0
    raised: bool = check.beyond >= WINDOWS_RUNNING and not check.holds
    check.raised, check.holds = raised, (check.holds or raised) and check.within < WINDOWS_RUNNING
    return raised


@helper
def _may_be_a_burst(check: Any) -> bool:
    """One that is too short for an alert must not widen the band either, or it would hide the next outage."""
    short: bool = 0 < check.beyond < WINDOWS_RUNNING
    return short


@helper
def _learn(check: Any, band: Floats, swept: Floats, first: int, end: int) -> None:
    """With no season behind it, all so far is usual, but for a departure that is still being judged."""
    if check.beyond == 0 or check.beyond >= WINDOWS_TO_ACCEPT:
        for q in range(first, end):
            _sweep(band, q, swept[LOW, q])
            _sweep(band, q, swept[HIGH, q])
