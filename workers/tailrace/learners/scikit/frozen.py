"""A model that was fitted elsewhere, and only answers: scikit-learn's, River's or ours."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from river import base

from tailrace.compiled import Floats
from tailrace.learners.dicts import play_dicts
from tailrace.learners.fitting import Fitting, FittingClassifier, FittingRegressor
from tailrace.learners.frames import Frame
from tailrace.learners.scikit.calls import answers_of, in_blocks, on_one_thread, task_for
from tailrace.learners.scikit.encoders import as_numbers, encoded_from_numbers
from tailrace.learners.scikit.files import load_model


class Frozen(Fitting):
    _rebuilt = ("fitted", "takes_dicts", "_regression", "_numeric")

    def __init__(
        self, model: Any = None, path: str | os.PathLike[str] | None = None, sha256: str | None = None
    ) -> None:
        if (model is None) == (path is None):
            raise ValueError("it needs either a fitted model, or the path and sha256 of its file")
        self.model, self.path, self.sha256 = model, path, sha256
        self._codes = {}
        self._take_up({"fitted": model if path is None else load_model(os.fspath(path), sha256)})
        if self.takes_dicts:
            fits_task = not isinstance(self.fitted, base.Classifier if self._regression else base.Regressor)
        else:
            fits_task = self._check_fitted()
        if not fits_task:
            raise ValueError(
                f"{type(self.fitted).__name__} is no {'regressor' if self._regression else 'classifier'}"
            )

    def _learned(self) -> dict[str, Any]:
        """Even if it came from a file, which may be gone when the pickle is loaded."""
        return {"fitted": self.fitted}

    def _take_up(self, learned: Mapping[str, Any]) -> None:
        self.fitted = learned["fitted"]
        self._regression = isinstance(self, base.Regressor)
        self.takes_dicts = hasattr(self.fitted, "predict_one") and not hasattr(self.fitted, "n_features_in_")
        self._numeric = set(encoded_from_numbers(self.fitted))

    def _check_fitted(self) -> bool:
        from sklearn.utils.validation import check_is_fitted

        if not hasattr(self.fitted, "predict"):
            raise ValueError(f"a {type(self.fitted).__name__} is not a model: it has no predict")
        if hasattr(self.fitted, "__sklearn_tags__"):
            check_is_fitted(self.fitted)
        classes = np.asarray(getattr(self.fitted, "classes_", ())).tolist()
        self._codes = {label: code for code, label in enumerate(classes)}
        return self._regression != bool(classes)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.model, self.path, self.sha256)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """The model is a setting, and stays fitted."""
        return self.__sklearn_clone__()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep=False)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """It learns nothing."""

    def play_frame(self, frame: Frame, labels: Sequence[Any] | None = None) -> Floats:
        if self.takes_dicts:
            return play_dicts(self.fitted, frame, None, None if self._regression else self.codes)
        answers, errors = self.answer(frame)
        for error in errors.values():
            raise ValueError(f"The frozen {type(self.fitted).__name__} failed on a row. {error}")
        return answers

    def answer(self, frame: Frame) -> tuple[Floats, dict[int, str]]:
        """Return [row, class or number], and errors by row. A row that fails with a gap gets NaN."""
        columns = self.columns_from(frame.columns, frame.n_rows)
        has_text = any(column.dtype == object for column in columns)
        inputs = np.empty((frame.n_rows, len(columns)), object if has_text else np.float64)
        for j, column in enumerate(columns):
            inputs[:, j] = (
                [math.nan if v is None else v for v in column] if column.dtype == object else column
            )
        width, has_gaps = len(self.codes) or 1, (inputs != inputs).any(axis=1)
        answers, whole = np.empty((frame.n_rows, width)), np.flatnonzero(~has_gaps)
        with on_one_thread(self.fitted):
            answers[whole], errors = in_blocks(self._ask, inputs[whole], width)
            partial = in_blocks(self._ask, inputs[has_gaps], width)[0]
        answers[has_gaps] = np.where(np.isfinite(partial), partial, np.nan)
        return answers, {int(whole[row]): error for row, error in errors.items()}

    def columns_from(self, given: Mapping[Hashable, NDArray[Any]], n_rows: int) -> list[NDArray[Any]]:
        """By name if the model was fitted on named columns, and else in order."""
        names = getattr(self.fitted, "feature_names_in_", None)
        count = getattr(self.fitted, "n_features_in_", 0)
        if names is not None and not all(isinstance(name, int) for name in given):
            columns = {name: _column_named(name, given, n_rows) for name in names}
            return [as_numbers(own) if name in self._numeric else own for name, own in columns.items()]
        if count and count != len(given):
            raise ValueError(f"the model takes {count} unnamed columns, and there are {len(given)} fields")
        return list(given.values())

    def _ask(self, block: NDArray[Any]) -> Floats:
        if (names := getattr(self.fitted, "feature_names_in_", None)) is not None:
            import pandas

            block = pandas.DataFrame(block, columns=names).infer_objects()
        return answers_of(self.fitted, block, task_for(self))

    def _answer_one(self, x: dict[Any, Any]) -> list[float]:
        names = getattr(self.fitted, "feature_names_in_", ())
        # River leaves a missing value out. The dummies of a category are found by its own name.
        absent = [name for name in names if not any(name.startswith(f"{field}_") for field in x)]
        return super()._answer_one(dict.fromkeys(absent) | x)


def _column_named(name: str, given: Mapping[Hashable, NDArray[Any]], n_rows: int) -> NDArray[Any]:
    """A field, or `FIELD_VALUE` as pandas' `get_dummies` names it."""
    if name in given:
        return given[name]
    fields = [str(field) for field, column in given.items() if column.dtype == object]
    if not (fields := [field for field in fields if name.startswith(f"{field}_")]):
        raise ValueError(
            f"the model needs the column {name!r}, and the fields are {', '.join(map(str, given))}"
        )
    field = max(fields, key=len)
    wanted = name[len(field) + 1 :]
    # pandas spells a boolean with a capital, and a whole number as 7.0 beside a gap.
    spellings = {wanted, wanted.removesuffix(".0"), {"True": "true", "False": "false"}.get(wanted, wanted)}
    return np.fromiter((value in spellings for value in given[field]), np.float64, n_rows)


class FrozenClassifier(Frozen, FittingClassifier):
    """A classifier that never learns. Give it as `model`, or as the `path` and `sha256` of its file."""


class FrozenRegressor(Frozen, FittingRegressor):
    """A regressor that never learns. Give it as `model`, or as the `path` and `sha256` of its file."""
