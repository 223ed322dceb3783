"""Plays a tape on any model that speaks River's interface, one row at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import asdict

from tailrace.compiled import Floats, Singles
from tailrace.learners.dicts import chances_of
from tailrace.learners.failures import described
from tailrace.learners.pickles import from_first_release, loaded, saved
from tailrace.learners.tape import Player, Tape
from tailrace.models.columns import TokenNames
from tailrace.models.vocabulary import Vocabulary
from tailrace.topology import Topology
from tailrace.topology.values import Class


class ImportedPlayer(Player):
    """Gives the model what a plain River loop would: a fresh dict of the fields that are present."""

    may_raise = True
    takes_any_fields = True
    changes_when_predicting = True  # Nothing stops another library's model from doing so.

    def __init__(
        self,
        model: Any,
        topology: Topology,
        vocabularies: Mapping[str, Vocabulary],
        classes: Sequence[Class],
        one_hot: bool,
    ) -> None:
        self.model = model
        self.errors: dict[int, str] = {}
        self._task = topology.task
        self._vocabularies = vocabularies
        self._classes = classes
        self._one_hot = one_hot
        self._numbers = topology.features.numbers
        slots = {name: j for names in (self._numbers, vocabularies) for j, name in enumerate(names)}
        self._fields = [
            (name, is_number, slots[name]) for name, is_number in topology.features.columns.items()
        ]
        self._tokens = TokenNames(topology.features)

    def play(self, tape: Tape, notes: Singles, votes: Floats, first: int) -> None:
        self.errors = {}
        width, learn_one = votes.shape[2], self.model.learn_one
        predict = {"binary": self._binary, "multiclass": self._multiclass, "regression": self._number}[
            self._task
        ]
        classes = None if self._task == "regression" else self._classes
        answers: list[float] = []
        for step, (x, label) in enumerate(zip(self._inputs(tape), tape.labels.tolist(), strict=True)):
            try:
                if label != label:
                    answers += predict(x, width) or [math.nan] * width
                else:
                    learn_one(x, label if classes is None else classes[int(label)])
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # A panic in River's Rust code is no Exception.
                self.errors[step] = described(error)
                if label != label:
                    answers += [math.inf] * width
        votes[tape.rows[np.isnan(tape.labels)], first] = np.array(answers).reshape(-1, width)

    def _inputs(self, tape: Tape) -> list[dict[str, Any]]:
        numbers = tape.numbers[tape.rows]
        if not self._vocabularies and not np.isnan(numbers).any():
            names = self._numbers
            return [dict(zip(names, row)) for row in numbers.tolist()]  # noqa: B905 (a keyword is slow)
        inputs = list(map(self._input, numbers.tolist(), tape.categories[tape.rows].tolist()))
        return self._tokens.added(inputs, tape)

    def _input(self, numbers: list[float], codes: list[int]) -> dict[str, Any]:
        x: dict[str, Any] = {}
        for name, is_number, j in self._fields:
            if is_number:
                if numbers[j] == numbers[j]:
                    x[name] = numbers[j]
            elif codes[j] >= 0:
                word = self._vocabularies[name].words[codes[j]]
                if self._one_hot:
                    x[f"{name}_{word}"] = 1
                else:
                    x[name] = word
        return x

    def _number(self, x: dict[str, Any], width: int) -> list[float] | None:
        answer = self.model.predict_one(x)
        return None if answer is None else [_finite(answer)]

    def _binary(self, x: dict[str, Any], width: int) -> list[float] | None:
        chances = chances_of(self.model, x)
        return _as_distribution([float(chances.get(False, 0)), float(chances.get(True, 0))])

    def _multiclass(self, x: dict[str, Any], width: int) -> list[float] | None:
        chances = chances_of(self.model, x)
        return _as_distribution([float(chances.get(known, 0)) for known in self._classes[:width]])

    def state(self) -> dict[str, Any]:
        return asdict(saved(self.model))

    def load(self, state: Mapping[str, Any]) -> None:
        self.model = loaded(from_first_release(state, "river"))


def _finite(answer: Any) -> float:
    """On a tape NaN means no opinion. From a model it means failure."""
    number = float(answer)
    return number if number == number else math.inf


def _as_distribution(chances: list[float]) -> list[float] | None:
    total = sum(chances)
    if abs(total - 1) < 1e-9:
        return chances
    return None if total == 0 else [_finite(chance / total) for chance in chances]


@contextmanager
def unloadable(note: Callable[[str], object]) -> Iterator[None]:
    """Around code that takes up a stored model. If it fails, `note` is told why."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in River's Rust code is no Exception.
        note(described(error))
