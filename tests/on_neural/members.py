"""Builds members as a topology does, and streams of tasks to play to them."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from sklearn.datasets import load_digits

from tailrace.learners.tape import Span, Tape
from tailrace.models.building import build_part
from tests.learners.playing import Stream, play
from tests.streams import topology

NETS = "tests.on_neural.nets"
CHEAP = {
    "ewc": {"window": 20},
    "gdumb": {"epochs": 3},
    "rar": {"repeats": 2},
    "remind": {"warmup": 50, "codebook_size": 16},
    "surprisenet": {"retrain_steps": 5, "repeats": 1},
}


def model_from(stream, use="continual", **settings):
    return build_part(topology(task=stream.task), "models.m", use, settings).new_model(stream.layout)


def votes_of(stream, use="continual", how=None, **settings):
    return play(lambda: model_from(stream, use, **settings), stream, **how or {})[:, 0]


def trained(stream, use="continual", **settings):
    model = model_from(stream, use, **settings)
    teach(model, stream)
    return model


def teach(model, stream, rows=slice(None)):
    width = 1 if stream.task == "regression" else 10
    tape = Tape(np.arange(len(stream.labels))[rows], stream.labels[rows], stream.numbers, stream.categories)
    model.play(tape, None, np.zeros((len(stream.labels), 1, width)), 0)
    return model.errors


def ask(model, stream, width=10):
    rows, votes = np.arange(len(stream.labels)), np.zeros((len(stream.labels), 1, width))
    model.play(Tape(rows, np.full(len(rows), np.nan), stream.numbers, stream.categories), None, votes, 0)
    return votes[:, 0]


def accuracy(model, stream):
    return (ask(model, stream).argmax(axis=1) == stream.labels).mean()


def part(stream, rows):
    return replace(
        stream, numbers=stream.numbers[rows], categories=stream.categories[rows], labels=stream.labels[rows]
    )


@dataclass(frozen=True)
class Tasks(Stream):
    """Its numbers are one vector, and its one category is the task."""

    @property
    def layout(self):
        vector = Span("pixels", 0, self.numbers.shape[1:])
        return replace(super().layout, category_names=("task",), vectors=(vector,))

    part = part


@functools.cache
def split_digits(n_tasks=3, rows_per_task=250):
    """Return rows to learn, task by task, and rows to test on. Each task has two digits."""
    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    by_task = [order[digits[order] // 2 == task] for task in range(n_tasks)]
    rows = np.concatenate([own[:rows_per_task] for own in by_task] + [own[280:] for own in by_task])
    tasks = (digits[rows] // 2).astype(np.int32)[:, np.newaxis]
    whole = Tasks("multiclass", pixels[rows] / 16, tasks, digits[rows], max_codes=5).with_labels(digits[rows])
    return whole.part(slice(n_tasks * rows_per_task)), whole.part(slice(n_tasks * rows_per_task, None))
