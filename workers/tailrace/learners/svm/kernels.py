"""The compiled steps of both support vector machines."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Ints, Singles, helper, lean_kernel, subroutine
from tailrace.learners.numerics import calibrate
from tailrace.learners.points import copy_point, squared_distances

MOST_PARTS, MOST_STEPS, LARGEST_PART = 50, 1000, 256
"""These bound the work for one label and class. What is left to do is taken up at the next label."""
NOBODY = -1
BOUND, ALPHA, GRADIENT = range(3)


class Settings(NamedTuple):
    n_numbers: int
    gamma: float
    cost: float
    tolerance: float
    exact: bool


class Machines(NamedTuple):
    points: Singles
    """[column, place]"""
    arrivals: Ints
    """[place]: the number of the label that brought the point, from 1."""
    duals: Floats
    """[machine, BOUND or ALPHA or GRADIENT, place]. A signed weight lies between 0 and its bound.

    The bound is the cost times the point's sign, or 0 where the machine does not hold the point.
    """
    biases: Floats
    """[machine]"""
    sharpness: Floats
    """[1], like the rest."""
    seen: Ints
    filled: Ints


class Part(NamedTuple):
    """Scratch space for a copy of some of a machine's points."""

    places: Ints
    dual: Floats
    gram: Singles


@subroutine
def _measure(settings: Settings, source: Singles, origin: int, points: Singles, out: Singles) -> None:
    squared_distances(source, origin, points, settings.n_numbers, out)
    for place in range(len(out)):
        out[place] = math.exp(-settings.gamma * out[place])


@subroutine
def _weighted_sum(dual: Floats, similar: Singles) -> float:
    total = 0.0
    for place in range(len(similar)):
        total += dual[ALPHA, place] * similar[place]
    return total


@subroutine
def _extremes(dual: Floats, filled: int) -> tuple[int, int]:
    """The points whose weights most want to rise and to fall, among those that can."""
    bounds, alphas, gradients = dual[BOUND], dual[ALPHA], dual[GRADIENT]
    rising = falling = NOBODY
    highest, lowest = -math.inf, math.inf
    for place in range(filled):
        bound, alpha, gradient = bounds[place], alphas[place], gradients[place]
        if (gradient > highest) & ((alpha < bound) | (alpha < 0)):
            rising, highest = place, gradient
        if (gradient < lowest) & ((alpha > bound) | (alpha > 0)):
            falling, lowest = place, gradient
    return rising, falling


@subroutine
def _shift(dual: Floats, gram: Singles, filled: int, rising: int, falling: int, amount: float) -> None:
    dual[ALPHA, rising] += amount
    dual[ALPHA, falling] -= amount
    gradients, gains, losses = dual[GRADIENT], gram[rising], gram[falling]
    for place in range(filled):
        gradients[place] -= amount * (np.float64(gains[place]) - losses[place])


@subroutine
def _step(dual: Floats, gram: Singles, filled: int, rising: int, falling: int, tolerance: float) -> bool:
    """Move the best amount of weight within a pair, and say whether there was any to move."""
    if min(rising, falling) == NOBODY:
        return False
    gap = dual[GRADIENT, rising] - dual[GRADIENT, falling]
    if gap <= tolerance:
        return False
    room = min(
        max(dual[BOUND, rising], 0.0) - dual[ALPHA, rising],
        dual[ALPHA, falling] - min(dual[BOUND, falling], 0.0),
    )
    curvature = max(2.0 - 2.0 * gram[rising, falling], 1e-12)
    _shift(dual, gram, filled, rising, falling, min(gap / curvature, room))
    return True


@subroutine
def _evict(dual: Floats, gram: Singles, filled: int, place: int) -> None:
    """Cancel the point's weight against the nearest of the other sign, so that weights still sum to 0."""
    while dual[ALPHA, place] != 0:
        alpha, other, closest = dual[ALPHA, place], NOBODY, -1.0
        for candidate in range(filled):
            if alpha * dual[ALPHA, candidate] < 0 and gram[place, candidate] > closest:
                other, closest = candidate, gram[place, candidate]
        if other == NOBODY:  # Only a rounding error is left.
            break
        amount = math.copysign(min(abs(alpha), abs(dual[ALPHA, other])), alpha)
        _shift(dual, gram, filled, other, place, amount)
    dual[ALPHA, place] = dual[BOUND, place] = 0.0


@helper
def _next_place(machines: Machines) -> int:
    """A place that no machine holds, or else the oldest."""
    oldest = 0
    for place in range(len(machines.arrivals)):
        machine = 0
        while machine < len(machines.duals) and machines.duals[machine, BOUND, place] == 0:
            machine += 1
        if machine == len(machines.duals):
            return place
        if machines.arrivals[place] < machines.arrivals[oldest]:
            oldest = place
    return oldest


@subroutine
def _solve_part(dual: Floats, gram: Singles, filled: int, part: Part, bias: float, tolerance: float) -> bool:
    """Optimise the few points that may want to move, and say whether any did.

    The many steps that this takes then scan those few, and the other points' gradients are updated once.
    """
    rising, falling = _extremes(dual, filled)
    if min(rising, falling) == NOBODY or dual[GRADIENT, rising] - dual[GRADIENT, falling] <= tolerance:
        return False
    places, size = part.places, 2
    places[0], places[1] = rising, falling
    for place in range(filled):
        bound, alpha, gradient = dual[BOUND, place], dual[ALPHA, place], dual[GRADIENT, place]
        can_rise, can_fall = alpha < max(bound, 0.0), alpha > min(bound, 0.0)
        is_restless = (can_rise and gradient >= bias) or (can_fall and gradient <= bias)
        if is_restless and size < len(places) and place != rising and place != falling:
            places[size] = place
            size += 1
    for index in range(size):
        for line in range(3):
            part.dual[line, index] = dual[line, places[index]]
        for other in range(size):
            part.gram[index, other] = gram[places[index], places[other]]

    for _ in range(MOST_STEPS):
        rising, falling = _extremes(part.dual, size)
        if not _step(part.dual, part.gram, size, rising, falling, tolerance):
            break
    for index in range(size):
        change, gradients = part.dual[ALPHA, index] - dual[ALPHA, places[index]], dual[GRADIENT]
        dual[ALPHA, places[index]], similar = part.dual[ALPHA, index], gram[places[index]]
        for place in range(filled if change else 0):
            gradients[place] -= change * similar[place]
    return True


@subroutine
def _approach(dual: Floats, gram: Singles, filled: int, newcomer: int, tolerance: float) -> None:
    """LASVM's two steps. It then lets go of points that have no weight and want none."""
    for turn in range(2):
        rising, falling = _extremes(dual, filled)
        if turn == 0:
            rising, falling = (newcomer, falling) if dual[BOUND, newcomer] > 0 else (rising, newcomer)
        _step(dual, gram, filled, rising, falling, tolerance)
    rising, falling = _extremes(dual, filled)
    if min(rising, falling) == NOBODY:
        return
    highest, lowest = dual[GRADIENT, rising], dual[GRADIENT, falling]
    for place in range(filled):
        is_safe = (
            dual[GRADIENT, place] >= highest if dual[BOUND, place] < 0 else dual[GRADIENT, place] <= lowest
        )
        if is_safe and dual[ALPHA, place] == 0 and place != rising and place != falling:
            dual[BOUND, place] = 0.0


@helper
def _bias(dual: Floats, filled: int) -> float:
    rising, falling = _extremes(dual, filled)
    if min(rising, falling) == NOBODY:  # All its points have one sign.
        rising = falling = max(rising, falling)
    return float(dual[GRADIENT, rising] + dual[GRADIENT, falling]) / 2


@lean_kernel
def play_machines(
    settings: Settings,
    machines: Machines,
    gram: Singles,
    known: int,
    rows: Singles,
    labels: Floats,
    answers: Floats,
    similar: Singles,
    part: Part,
) -> None:
    """`gram` holds the kernel's values between the first `known` points. It is not saved, but worked out."""
    for place in range(known, machines.filled[0]):
        _measure(settings, machines.points, place, machines.points, gram[place, : machines.filled[0]])
    n_machines = len(machines.duals)
    first_class = answers.shape[1] - n_machines  # A binary task has one machine, for true.
    for step in range(len(labels)):
        label, scores, filled = labels[step], answers[step], machines.filled[0]
        if filled:
            _measure(settings, rows, step, machines.points, similar[:filled])
            for k in range(n_machines):
                scores[first_class + k] = _weighted_sum(machines.duals[k], similar[:filled])
                scores[first_class + k] += machines.biases[k]
            if first_class:
                scores[0] = -scores[1]
            calibrate(scores, label, machines.sharpness)
        if math.isnan(label):
            continue

        place = _next_place(machines)
        for k in range(n_machines):
            _evict(machines.duals[k], gram, filled, place)
        filled = machines.filled[0] = max(filled, place + 1)
        machines.seen[0] += 1
        machines.arrivals[place] = machines.seen[0]
        copy_point(rows, step, machines.points, place)
        similar[place] = 1
        for other in range(filled):
            gram[place, other] = gram[other, place] = similar[other]
        for k in range(n_machines):
            dual, sign = machines.duals[k], 1.0 if first_class + k == label else -1.0
            dual[BOUND, place] = settings.cost * sign
            dual[GRADIENT, place] = sign - _weighted_sum(dual, similar[:filled])
            if not settings.exact:
                _approach(dual, gram, filled, place, settings.tolerance)
            for _ in range(MOST_PARTS if settings.exact else 0):
                if not _solve_part(dual, gram, filled, part, machines.biases[k], settings.tolerance):
                    break
            machines.biases[k] = _bias(dual, filled)
