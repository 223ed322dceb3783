"""Guesses which column is the label, and the task. A task that needs no label is drafted here too."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats
from tailrace.drafting.columns import Column
from tailrace.drafting.draft import Choices, Draft, DraftKey, client_blocks
from tailrace.drafting.fields import is_named_as_id, typed_fields
from tailrace.errors import DataError
from tailrace.records.files.cells import loosely
from tailrace.topology.labels import Labels
from tailrace.topology.unsupervised import LABEL_TASKS
from tailrace.topology.values import spelling

MOST_NUMBERED_CLASSES = 20
MOST_CLASSES = 1_000
_NAMES = ("label", "target", "y", "class", "outcome")
_YES = {"true", "1", "yes", "y", "t", "up", "pos", "positive"}
_NO = {"false", "0", "no", "n", "f", "down", "neg", "negative", "-1"}


class Target(NamedTuple):
    task: DraftKey
    settings: list[DraftKey]
    """Further keys of `labels`."""
    values: Floats
    """Numbers, or a code for each class. NaN where there is no label."""

    @property
    def has_default(self) -> bool:
        return any(entry.key == "default" for entry in self.settings)

    @property
    def doubts(self) -> list[str]:
        doubt = "Every sampled label is positive, so labels.default counts a row with none as negative."
        return [doubt] if self.has_default else []


def is_named_as_label(column: Column) -> bool:
    return len(column.words) == 1 and column.words[0] in (*_NAMES, "anomaly", "cluster")


def choose_label(columns: Sequence[Column], given: str | None, where: str) -> tuple[Column, str | None]:
    """Return the column, and a doubt if its name says nothing."""
    if given:
        for matches in (lambda name: name == given, lambda name: loosely(name) == loosely(given)):
            if found := [column for column in columns if matches(column.name)]:
                return found[0], None
        names = ", ".join(repr(column.name) for column in columns[:20])
        raise DataError(f"{where}: has no {given!r}, which --label names. It has: {names}.")
    for name in _NAMES:
        if found := [column for column in columns if column.words == [name]]:
            return found[0], None
    usable = [c for c in columns if c.counts and c.times_ms is None and not is_named_as_id(c)]
    if not usable:
        raise DataError(f"{where}: nothing in it looks like a label. Name it with --label.")
    if len(usable) == 1:
        return usable[0], None
    hinted = [column for column in usable if {"label", "target", "outcome"}.intersection(column.words)]
    column, why = (hinted[-1], "for its name") if hinted else (usable[-1], "because it comes last")
    return column, f"{column.name!r} was taken as the label {why}. If it is not, run again with --label."


def guess_target(label: Column, given: str | None, where: str) -> Target:
    if given in LABEL_TASKS:
        return guess_target(label, LABEL_TASKS[given], where)._replace(task=DraftKey("task", given))
    spelled = {text: spelling(text) for text in label.counts}
    if given == "multiclass" or (not given and _has_many_classes(label, set(spelled.values()))):
        # To a multiclass task, `none` is a class like any other.
        spelled = {text: spelling(text) for text in label.texts if text and text.strip()}
    classes = Counter(spelled[text] for text in label.texts if text in spelled)
    if not classes:
        raise DataError(f"{where}: {label.name!r} holds no label in the sample. Name another with --label.")
    task, why = (given, "") if given else _task(label, classes)
    if task == "regression":
        if label.not_numbers > label.present / 2:
            raise DataError(
                f"{where}: {label.name!r} does not hold numbers, so the task cannot be regression."
            )
        return Target(DraftKey("task", task, why), [], label.numbers)
    if len(classes) > (2 if given == "binary" else MOST_CLASSES):
        raise DataError(
            f"{where}: {label.name!r} has {len(classes):,} different values, too many for a {task} task. "
            "See --label and --task."
        )
    codes = {name: float(n) for n, name in enumerate(classes)}
    values = np.array([codes[spelled[text]] if text in spelled else np.nan for text in label.texts])
    settings = _binary(classes) if task == "binary" else _room_for(len(classes))
    return Target(DraftKey("task", task, why), settings, values)


def _has_many_classes(label: Column, names: set[str]) -> bool:
    """Beside `mild` and `severe`, `none` is a third class. Beside `yes` and `no`, it is no label."""
    has_none = any(text.strip().lower() == "none" for text in set(label.texts) if text)
    return not label.is_numeric and len(names) + (has_none and not names <= _YES | _NO) > 2


def _task(label: Column, classes: Counter[str]) -> tuple[str, str]:
    if 0 < len(classes) <= 2:
        return "binary", f"the label has {'two values' if len(classes) == 2 else 'one value'}"
    truths = sum(classes[name] for name in ("true", "false", "1", "0"))
    if truths >= 0.99 * classes.total() and not any(
        name[-1:].isdigit() for name in classes.keys() - {"0", "1"}
    ):
        return "binary", f"the label is true or false, but for {classes.total() - truths:,} to be rejected"
    if not label.is_numeric:
        return "multiclass", f"the label has {len(classes):,} values"
    if label.is_whole and len(classes) <= min(MOST_NUMBERED_CLASSES, classes.total() / 5):
        return "multiclass", f"the label has {len(classes)} whole numbers. If they are amounts: regression"
    return "regression", "the label is a number"


def _binary(classes: Counter[str]) -> list[DraftKey]:
    names = [name for name, _ in classes.most_common(2)]
    settings = []
    if not set(names) <= {"true", "false", "1", "0"} and len(classes) <= 2:
        said = [name for name in names if name in _YES] or [name for name in names if name not in _NO]
        yes = said[-1] if said else None
        why = "" if set(names) <= _YES | _NO else "which is true is a guess"
        settings.append(DraftKey("map", [DraftKey(name, name == yes) for name in names], why))
    if len(names) == 1 and names[0] not in _NO:
        why = "only one outcome is ever reported, so silence seems to mean the other"
        settings.append(DraftKey("default", False, why))
    return settings


def _room_for(classes: int) -> list[DraftKey]:
    if classes <= Labels.model_fields["max_classes"].default:
        return []
    return [DraftKey("max_classes", min(2 * classes, MOST_CLASSES), f"the sample has {classes}")]


def unlabelled_draft(
    name: str, where: str, origin: str, of_rows: list[DraftKey], columns: Sequence[Column], choices: Choices
) -> Draft:
    """`of_rows` are the keys of `features` but its fields."""
    typed = typed_fields(columns, choices.task, where, "has no field to learn from")
    note = "it is named as a label. To score the model with it, run again with --label"
    fields = [
        entry._replace(note=note, left_out=True) if is_named_as_label(column) and len(typed) > 1 else entry
        for column, entry in typed.items()
    ]
    doubts = [f"{entry.key!r} is left out: {entry.note}." for entry in fields if entry.left_out]
    clients, client_doubts = client_blocks(choices)
    entries = [
        DraftKey("name", name),
        DraftKey("task", choices.task),
        DraftKey("features", [*of_rows, DraftKey("fields", fields)]),
    ]
    return Draft(name, origin, entries + clients, doubts + client_doubts)
