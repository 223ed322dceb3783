"""Sizes runs by the models' speed, so that a slow model still commits and polls often."""

FIRST, LONGEST = 8, 4_096
USUAL_S = 0.05
SHORT, SHORT_S = 64, 0.5
"""A short run may take longer. On a starved CPU its fixed cost alone would shrink it to one record."""


class Pace:
    """
    >>> pace = Pace()
    >>> for _ in range(20):
    ...     pace.took(0.1 + pace.size / 10_000, pace.size)
    >>> pace.size
    64
    """

    def __init__(self) -> None:
        self.size = FIRST

    def took(self, seconds: float, steps: int) -> None:
        per_second = self.size / seconds
        fits = max(per_second * USUAL_S, min(per_second * SHORT_S, SHORT))
        self.size = max(1, int(min(fits, 2 * self.size, max(self.size, 4 * steps), LONGEST)))
