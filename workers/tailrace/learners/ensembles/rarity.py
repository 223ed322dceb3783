"""How rare it is for a label to be of any class but the commonest.

Where one label in a thousand is, a thousand labels tell little more about a sub-model than one. So the
ensembles count their memories in the rare labels, and tell small probabilities apart.
"""

import numpy as np

from tailrace.compiled import Floats, helper

COMMON = 0.1
"""A share of the labels. From here up, rarity is 1."""
RAREST = 1000.0
FADE = 1 - 1 / 200
"""For each label of the other classes, so their share is known equally well however small it is."""

COMMONEST, OTHERS, ALL = range(3)


def even_balance() -> Floats:
    """Return the commonest class, and faded counts of the others' labels and of all: a few are imagined."""
    return np.array([0.0, 5.0, 10.0])


@helper
def count_label(balance: Floats, label: float) -> None:
    if label != balance[COMMONEST]:
        balance[OTHERS] = FADE * balance[OTHERS] + 1
        balance[ALL] *= FADE
    balance[ALL] += 1
    # Exact for two classes. Among more, the title moves on until a class holds it with half of the labels.
    if 2 * balance[OTHERS] > balance[ALL]:
        balance[COMMONEST], balance[OTHERS] = label, balance[ALL] - balance[OTHERS]


@helper
def rarity_of(balance: Floats) -> float:
    """Return how many times rarer than `COMMON` the other classes are, and at least 1."""
    return float(max(1.0, min(COMMON * balance[ALL] / balance[OTHERS], RAREST)))
