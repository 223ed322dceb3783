"""Seeded streams, and a small stand-in for the engine that plays them to models and ensembles."""

import copy
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import signature

import numpy as np

from tailrace.learners.registry import MODELS
from tailrace.learners.tape import Layout, Tape

TASKS = ["binary", "multiclass", "regression"]
UNSUPERVISED = ["anomaly", "clustering"]

REGISTERED = [(name, task) for name, entry in MODELS.items() if not entry.extra for task in entry.tasks]
"""Every short name that needs no extra, with each of its tasks."""


def estimator(name: str, task: str, **settings):
    cls = pkgutil.resolve_name(MODELS[name].path(task))
    seed = {"seed": 7} if "seed" in signature(cls).parameters else {}
    return cls(**seed | dict(MODELS[name].example) | settings)


@dataclass(frozen=True)
class Stream:
    task: str
    numbers: np.ndarray
    categories: np.ndarray
    labels: np.ndarray
    max_codes: int = 50

    @property
    def layout(self) -> Layout:
        return Layout(self.task, self.numbers.shape[1], self.categories.shape[1], self.max_codes)

    def head(self, n_rows: int) -> "Stream":
        parts = ("numbers", "categories", "labels")
        return replace(self, **{part: getattr(self, part)[:n_rows] for part in parts})

    def with_labels(self, labels) -> "Stream":
        """Classes are coded afresh, in order of first appearance."""
        if self.task == "multiclass":
            codes: dict[float, int] = {}
            labels = [codes.setdefault(label, len(codes)) for label in labels]
        return replace(self, labels=np.array(labels, float))


def make_stream(task, n_rows=1500, n_numbers=4, n_categories=2, n_classes=4, missing=0.03, seed=0) -> Stream:
    """The label follows the first number and the first category, with a little noise."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, n_numbers))
    categories = rng.integers(4, size=(n_rows, n_categories), dtype=np.int32)
    signal = 2 * numbers[:, :1].sum(axis=1) + (categories[:, :1] % 2).sum(axis=1) + rng.normal(0, 0.2, n_rows)
    numbers[rng.random(numbers.shape) < missing] = np.nan
    categories[rng.random(categories.shape) < missing] = -1
    if task in UNSUPERVISED:
        signal[:] = 0
    elif task != "regression":
        shares = np.linspace(0, 1, (2 if task == "binary" else n_classes) + 1)[1:-1]
        signal = np.digitize(signal, np.quantile(signal, shares))
    return Stream(task, numbers, categories, signal).with_labels(signal)


def steps_of(stream: Stream, delay: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return a tape's rows and labels, in which row i is learned just before row i + delay is predicted."""
    rows = np.arange(len(stream.labels))
    order = np.argsort(np.r_[2 * rows + 1, 2 * (rows + delay)], kind="stable")
    return np.r_[rows, rows][order], np.r_[np.full(len(rows), np.nan), stream.labels][order]


def cut(stream: Stream, steps, size: int) -> Iterator[tuple[int | None, Tape]]:
    """Yield tapes of at most `size` steps, each with the width that it newly needs, if any."""
    rows, labels = steps
    widths = {}
    if stream.task == "multiclass":
        widths = {int(np.argmax(labels == k)): k + 1 for k in range(1, int(np.nanmax(labels)) + 1)}
    starts = sorted({*range(0, len(rows), size), *widths})
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        yield widths.get(start), Tape(rows[start:stop], labels[start:stop], stream.numbers, stream.categories)


def widened(array: np.ndarray, width: int) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])])


def restored(old, make, width: int, layout: Layout):
    new = make()
    if width > layout.first_width:
        new.widen(width)
    new.load(copy.deepcopy(old.state()))
    return new


def play(make, stream: Stream, *, delay=1, size=256, steps=None, restore_every=None) -> np.ndarray:
    """Return [row, sub-model, width] from the model that `make` builds. Its notes start as leftovers."""
    model = make()
    notes = np.full((len(stream.labels), model.note_width), 3.25, np.float32)
    votes = np.zeros((len(stream.labels), len(model.sub_models) + 2, stream.layout.first_width))
    for index, (width, tape) in enumerate(cut(stream, steps or steps_of(stream, delay), size), 1):
        if width:
            model.widen(width)
            votes, notes = widened(votes, width), widened(notes, model.note_width)
        model.play(tape, notes, votes, 1)
        assert not model.errors
        if restore_every and index % restore_every == 0:
            model = restored(model, make, votes.shape[2], stream.layout)
    assert not votes[:, [0, -1]].any(), "wrote to another member's votes"
    votes = votes[:, 1:-1]
    votes[np.isnan(votes).any(axis=2)] = np.nan
    return votes


def play_model(name: str, stream: Stream, settings=None, **how) -> np.ndarray:
    return play(
        lambda: estimator(name, stream.task, **settings or {}).new_model(stream.layout), stream, **how
    )


def serve(make, stream: Stream, votes: np.ndarray, *, baseline=0.5, delay=1, size=256, restore_every=None):
    """Return what the ensemble that `make` builds serves for each row, and its weights."""
    ensemble, (n_rows, n_sub_models, full_width) = make(), votes.shape
    votes = np.concatenate([votes, np.full((n_rows, 1, full_width), baseline)], axis=1)
    served, weights = np.zeros((n_rows, stream.layout.first_width)), np.full((n_rows, n_sub_models), 9.0)
    notes = np.full((n_rows, ensemble.note_width), 3.25, np.float32)
    visible = np.ascontiguousarray(votes[:, :, : served.shape[1]])
    for index, (width, tape) in enumerate(cut(stream, steps_of(stream, delay), size), 1):
        if width:
            ensemble.widen(width)
            served, notes = widened(served, width), widened(notes, ensemble.note_width)
            visible = np.ascontiguousarray(votes[:, :, :width])
        ensemble.play(tape, notes, visible, served, weights)
        if restore_every and index % restore_every == 0:
            ensemble = restored(ensemble, make, served.shape[1], stream.layout)
    return served, weights


def errors(stream: Stream, answers: np.ndarray) -> np.ndarray:
    """Return [row, ...]: the size of the error, or 1 for a wrong class. No opinion counts as 0."""
    answers = np.nan_to_num(answers)
    labels = stream.labels.reshape(-1, *[1] * (answers.ndim - 2))
    if stream.task == "regression":
        return np.abs(answers[..., 0] - labels)
    return (answers.argmax(axis=-1) != labels).astype(float)


def bare(state):
    """A state without the kind and version of each part."""
    if not isinstance(state, dict):
        return state
    if state.keys() == {"kind", "version", "data"}:
        return bare(state["data"])
    return {key: bare(value) for key, value in state.items()}


def leaves_of(state) -> list:
    state = bare(state)
    if state is None:
        return []
    if isinstance(state, dict | list | tuple):
        return [
            leaf
            for part in (state.values() if isinstance(state, dict) else state)
            for leaf in leaves_of(part)
        ]
    return [state]


def size_of(state) -> int:
    return sum(np.asarray(leaf).nbytes for leaf in leaves_of(state))
