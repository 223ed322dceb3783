"""Prints each learner's accuracy and CPU time on Elec2, in memory, with the ensemble that it gets by default.

python -m benchmarks.accuracy.members FOLDER
"""

import pkgutil
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.accuracy.cases import CASES, Stream
from benchmarks.accuracy.tables import print_table
from tailrace.learners.registry import COMPILED, ENSEMBLES, default_ensemble
from tests.learners import playing

TAPE_STEPS = 256
REPEATS = 5


def measure(name: str, stream: playing.Stream) -> tuple[np.ndarray, float, float]:
    """Return what is served, and the CPU seconds of the learner and of the ensemble."""
    n_rows, layout = len(stream.labels), stream.layout
    model = playing.estimator(name, stream.task).new_model(layout)
    cls = pkgutil.resolve_name(ENSEMBLES[default_ensemble(stream.task, name == "portfolio")])
    ensemble = cls(layout, model.sub_models, naive=model.naive_sub_models)
    tapes = [tape for _, tape in playing.cut(stream, playing.steps_of(stream), TAPE_STEPS)]
    notes, own_notes = (np.ones((n_rows, each.note_width), np.float32) for each in (model, ensemble))
    votes = np.full((n_rows, len(model.sub_models) + 1, 2), 0.5)
    served, weights = np.ones((n_rows, 2)), np.ones((n_rows, len(model.sub_models)))

    started = time.process_time()
    for tape in tapes:
        model.play(tape, notes, votes, 0)
    played = time.process_time()
    for tape in tapes:
        ensemble.play(tape, own_notes, votes, served, weights)
    return served, played - started, time.process_time() - played


def main(folder: str) -> None:
    elec2 = Stream(CASES["elec2"], Path(folder))
    numbers = np.ascontiguousarray(elec2.features.to_numpy(float)).copy()
    stream = playing.Stream("binary", numbers, np.zeros((len(numbers), 0), np.int32), elec2.labels * 1.0)
    rows = [["Elec2", "Accuracy", "µs a row", "Its ensemble's µs"]]
    for name in (name for name, entry in COMPILED.items() if entry.classifier):
        served, *times = zip(*(measure(name, stream) for _ in range(REPEATS)), strict=True)
        costs = [f"{1e6 * min(seconds) / len(numbers):.2f}" for seconds in times]
        rows.append([f"`{name}`", f"{elec2.score(served[0]):.2f}", *costs])
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
