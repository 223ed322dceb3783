"""Prints how far the default falls behind its best naive sub-model where nothing can be learned.

python -m benchmarks.accuracy.naive
"""

import numpy as np

from benchmarks.accuracy.tables import print_table
from tests.learners.unpredictable import KINDS, shortfall, unpredictable

SEEDS = range(100, 120)
LENGTHS_AND_DELAYS = [(100, 1), (300, 1), (1000, 1), (200, 10), (1000, 10), (5000, 10)]


def main() -> None:
    header = ["Mean / worst of 20 seeds, %"]
    header += [f"{n_rows:,} rows" + f", {delay} late" * (delay > 1) for n_rows, delay in LENGTHS_AND_DELAYS]
    rows = [header]
    for kind in KINDS:
        rows.append([kind])
        for n_rows, delay in LENGTHS_AND_DELAYS:
            percents = [100 * shortfall(unpredictable(kind, n_rows, seed), delay) for seed in SEEDS]
            rows[-1].append(f"{np.mean(percents):.1f} / {max(percents):.1f}")
    print_table(rows)


if __name__ == "__main__":
    main()
