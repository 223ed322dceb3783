"""Calls scikit-learn so that a row's answer depends on nothing but the row and the model."""

import functools
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import base

from tailrace.compiled import Floats
from tailrace.learners.fitting import fresh
from tailrace.learners.foreign import described
from tailrace.learners.tape import Task

BLOCK = 64


def steps_of(model: Any) -> list[Any]:
    """A pipeline's estimators, or the model alone."""
    if not hasattr(model, "named_steps"):
        return [model]
    return [inner for _, step in model.steps if step not in (None, "passthrough") for inner in steps_of(step)]


def task_for(learner: object) -> Task:
    if isinstance(learner, base.AnomalyDetector):
        return "anomaly"
    return "regression" if isinstance(learner, base.Regressor) else "multiclass"


def checked(model: Any, task: Task) -> Any:
    """Refuse now what would otherwise fail at every fit."""
    from sklearn.base import is_classifier, is_regressor

    answer, regression = "score_samples" if task == "anomaly" else "predict", task == "regression"
    if not all(hasattr(model, method) for method in ("fit", answer, "__sklearn_tags__")):
        raise ValueError(f"model must be a scikit-learn estimator with fit and {answer}, not {model!r}")
    if task != "anomaly" and not (is_regressor if regression else is_classifier)(model):
        raise ValueError(
            f"{type(steps_of(model)[-1]).__name__} is no {'regressor' if regression else 'classifier'}"
        )
    for step in steps_of(model):
        if hasattr(step, "_parameter_constraints"):
            step._validate_params()
    return model


def seeded(model: Any, seed: int | None) -> Any:
    """An unfitted copy, in which whatever is random has a seed."""
    copy = fresh(model)
    unset = [key for key, value in copy.get_params().items() if value is None]
    return copy.set_params(
        **{key: seed for key in unset if key.rpartition("__")[2] in ("random_state", "seed")}
    )


def takes_missing(model: Any) -> bool:
    from sklearn.utils import get_tags

    steps = steps_of(model)
    if type(steps[0]).__module__.startswith("sklearn.impute"):
        return True
    return all(get_tags(step).input_tags.allow_nan for step in steps)


@functools.cache
def thread_pools(module: str) -> Any:
    """Finding the libraries is slow, and an estimator's own are loaded with its module."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def on_one_thread(model: Any) -> Iterator[None]:
    """Threads add up in any order. Warnings are dropped, since each fit would repeat them."""
    from joblib import parallel_config

    pools = thread_pools(type(steps_of(model)[-1]).__module__)
    with pools.limit(limits=1), parallel_config("sequential"), warnings.catch_warnings(action="ignore"):
        yield


def answers_of(model: Any, inputs: Any, task: Task) -> Floats:
    """[row, number], or [row, class] in the order of `classes_`."""
    if task == "anomaly":  # To scikit-learn, a higher score is more usual.
        return -np.asarray(model.score_samples(inputs), np.float64).reshape(len(inputs), 1)
    if task == "regression":
        return np.asarray(model.predict(inputs), np.float64).reshape(len(inputs), 1)
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(inputs), np.float64)[:, : len(model.classes_)]
    return np.asarray(np.reshape(model.predict(inputs), (-1, 1)) == model.classes_, np.float64)


def in_blocks(
    answer: Callable[[NDArray[Any]], Floats], inputs: NDArray[Any], width: int
) -> tuple[Floats, dict[int, str]]:
    """Return the answers, with infinity for a row that fails, and the errors by row.

    BLAS sums differently for another shape, or at another place in one. So every call has `BLOCK` rows,
    and a row's place among them follows from its own content.
    """
    keys = [repr(row.tolist()).encode() if inputs.dtype == object else row.tobytes() for row in inputs]
    distinct = {key: row for row, key in enumerate(keys)}
    by_place = defaultdict(list)
    for key, row in distinct.items():
        by_place[zlib.crc32(key) % BLOCK].append(row)
    answers, errors = np.full((len(inputs), width), np.inf), {}

    def run(rows: dict[int, int]) -> None:
        places, chosen = list(rows), list(rows.values())
        block = np.full(BLOCK, chosen[0])
        block[places] = chosen
        try:
            answers[chosen] = answer(inputs[block])[places]
        except Exception as error:
            if len(rows) == 1:
                errors[chosen[0]] = described(error)
                return
            # In halves, or which rows fail would depend on their company.
            for half in (places[::2], places[1::2]):
                run({place: rows[place] for place in half})

    for layer in zip_longest(*by_place.values()):
        run({place: row for place, row in zip(by_place, layer, strict=True) if row is not None})
    asked = [distinct[key] for key in keys]
    answers = np.where(np.isnan(answers), np.inf, answers)[asked]
    return answers, {row: errors[twin] for row, twin in enumerate(asked) if twin in errors}
