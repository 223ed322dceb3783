"""Turns a row into what the trees read, from a summary of the rows learned so far.

A category is read in two ways. Its code lets a branch single out one value. Its effect, the
mean amount by which that value's labels have differed from all labels, lets one branch sort a
thousand values at once, at the cost of a number. A row is read before its own label enters the
summary, so no effect gives the label away.
"""

import math

import numpy as np

from tailrace.compiled import helper, subroutine
from tailrace.learners.tape import Tape
from tailrace.learners.trees.arrays import MULTICLASS, REGRESSION, Record, Row, Settings, Summary

MEMORY = 1000
"""Roughly how many labels a scale, or a code's effect, remembers."""
CODE_PRIOR = 5
"""A code starts as if it had this many ordinary labels."""
EFFECT_GAIN = 2.0
"""Effects are small beside the label's own deviation, and would be learned slowly unless enlarged."""
CLASS_INPUT_LIMIT, NUMBER_INPUT_LIMIT = 2.0, 4.0
"""In standard deviations: the most that an input counts for, when the label is a class and a number."""
OUTLIER_LIMIT = 10.0
"""The most that a value counts for in its scale, in deviations, and that a label does, in ranges."""
REVIEW_EVERY = 64
COLLAPSE = 1e-3
"""A scale starts over if the values since its last review span less than this many deviations."""
LABELS_ON_TRUST = 30


@helper
def read(settings: Settings, summary: Summary, tape: Tape, place: int, row: Row) -> None:
    """Fill `row.columns`, `row.inputs` and `row.energy`."""
    n_numbers, n_categories = settings.n_numbers, settings.n_categories
    n_outputs = len(row.target)
    limit = NUMBER_INPUT_LIMIT if settings.task == REGRESSION else CLASS_INPUT_LIMIT
    for field in range(n_numbers):
        value = tape.numbers[place, field]
        row.columns[field] = value
        scale = summary.scales[field]
        scaled = 0.0 if math.isnan(value) else (value - scale["mean"]) * scale["inverse_deviation"]
        scaled = min(max(scaled, -limit), limit)
        for output in range(n_outputs):
            row.inputs[output, 1 + field] = scaled

    per_label_unit = summary.scales[n_numbers]["inverse_deviation"] if settings.task == REGRESSION else 2.0
    for field in range(n_categories):
        code = tape.categories[place, field]
        row.columns[n_numbers + field] = code
        has_effect = 0 <= code < summary.code_counts.shape[1]
        count = summary.code_counts[field, code] if has_effect else 0
        for output in range(n_outputs):
            effect = summary.code_effects[field, code, output] if has_effect else 0.0
            # An effect that is only noise wanders, and would carry its code across a branch's cut.
            is_real = effect * effect * (count + CODE_PRIOR) > 4 * _label_variance(settings, summary, output)
            row.columns[effect_column(settings, field, output)] = effect if is_real else 0.0
            scaled = min(max(EFFECT_GAIN * effect * per_label_unit, -limit), limit)
            row.inputs[output, 1 + n_numbers + field] = scaled

    energy = 0.0
    for i in range(row.inputs.shape[1]):
        energy += row.inputs[0, i] ** 2
    row.energy[0] = energy


@helper
def _label_variance(settings: Settings, summary: Summary, output: int) -> float:
    if settings.task == REGRESSION:
        return float(summary.scales[settings.n_numbers]["variance"])
    return float(summary.label_means[output] * (1 - summary.label_means[output]))


@helper
def effect_column(settings: Settings, category: int, output: int) -> int:
    # Ordered by output, so that a new class moves no column.
    return settings.n_numbers + (1 + output) * settings.n_categories + category


@helper
def field_of(settings: Settings, column: int) -> int:
    if column < settings.n_numbers:
        return column
    return settings.n_numbers + (column - settings.n_numbers) % settings.n_categories


@helper
def holds_codes(settings: Settings, column: int) -> bool:
    return settings.n_numbers <= column < settings.n_numbers + settings.n_categories


@helper
def read_label(settings: Settings, summary: Summary, label: float, n_labels: int, row: Row) -> float:
    """Fill `row.target`, and return the label as far as it is believed.

    One wild number would otherwise spoil a leaf for thousands of rows. The range grows elevenfold
    with each such label, so a true change of units is believed within twenty.
    """
    low, high = summary.label_range[0], summary.label_range[1]
    if settings.task == REGRESSION and n_labels >= LABELS_ON_TRUST and high > low:
        margin = OUTLIER_LIMIT * (high - low)
        label = min(max(label, low - margin), high + margin)
    for output in range(len(row.target)):
        row.target[output] = (1.0 if output == label else 0.0) if settings.task == MULTICLASS else label
    return label


@helper
def summarise(settings: Settings, summary: Summary, row: Row, label: float, counts: Record) -> None:
    """Take in the row that was just read."""
    counts["labels"] += 1
    for field in range(settings.n_numbers):
        if not math.isnan(row.columns[field]):
            _rescale(summary.scales[field], row.columns[field])
    _rescale(summary.scales[settings.n_numbers], label)
    summary.label_range[0] = min(summary.label_range[0], label)
    summary.label_range[1] = max(summary.label_range[1], label)

    rate = 1 / min(counts["labels"], MEMORY)
    for output in range(len(row.target)):
        summary.label_means[output] += rate * (row.target[output] - summary.label_means[output])
    for field in range(settings.n_categories):
        code = int(row.columns[settings.n_numbers + field])
        if not 0 <= code < summary.code_counts.shape[1]:
            counts["codes_past_cap"] += code >= 0
            continue
        count = min(summary.code_counts[field, code] + 1, MEMORY)
        summary.code_counts[field, code] = count
        for output in range(len(row.target)):
            effect = summary.code_effects[field, code, output]
            surprise = row.target[output] - summary.label_means[output] - effect
            summary.code_effects[field, code, output] = effect + surprise / (count + CODE_PRIOR)


@subroutine
def _rescale(scale: Record, value: float) -> None:
    """Follow a mean and a variance that one outlier cannot wreck, and that a change of units renews."""
    if scale["count"] % REVIEW_EVERY == 0:
        # Fading alone would take tens of thousands of rows to forget values near 1e18.
        if 0 < (scale["high"] - scale["low"]) * scale["inverse_deviation"] < COLLAPSE:
            scale["count"] = 0
        scale["low"] = scale["high"] = value
    if scale["count"] == 0:
        scale["mean"] = value
        scale["variance"] = 0.0
    scale["count"] += 1
    scale["low"] = min(scale["low"], value)
    scale["high"] = max(scale["high"], value)

    step = value - scale["mean"]
    distance = abs(step) * scale["inverse_deviation"]
    if distance > OUTLIER_LIMIT:
        step *= OUTLIER_LIMIT / distance
    rate = 1 / min(scale["count"], MEMORY)
    scale["mean"] += rate * step
    scale["variance"] = (1 - rate) * (scale["variance"] + rate * step * step)
    scale["inverse_deviation"] = 1 / np.sqrt(scale["variance"]) if scale["variance"] > 1e-200 else 0.0
