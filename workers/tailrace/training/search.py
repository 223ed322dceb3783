"""Chooses the points to try, for the trainer and for experiments.

What it asks follows from its seed and the losses that it is told, whatever runs them and in what order.
"""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import optuna

from tailrace.compiled import Floats
from tailrace.topology.retraining import Method
from tailrace.training.jobs import Params
from tailrace.training.spaces import SearchSpace

FIRST_POINTS = 10
CANDIDATES = 1_000
POINTS_BETWEEN_FITS = 4
"""The kernel's own settings are costly to fit, and move little from one point to the next."""

TRIALS_AT_ONCE = 4
"""Fixed, so that the search does not depend on how many cores there are."""
MOST_REPEATS = 3


class Spot:
    """Sequential parameter optimisation (Bartz-Beielstein): a Gaussian process says where to look next.

    Points lie in a unit cube. `features` turns some into what the process sees.
    """

    def __init__(self, dimensions: int, features: Callable[[Floats], Floats], seed: int) -> None:
        self._dimensions, self._features = dimensions, features
        self._random = np.random.default_rng(seed)
        self._kernel: Any = None
        self._fitted_on = 0

    def design(self, points: int) -> Floats:
        from scipy.stats.qmc import LatinHypercube

        cube: Floats = LatinHypercube(self._dimensions, seed=self._random).random(points)
        return cube

    def propose(self, seen: Floats, losses: Floats) -> Floats:
        """Random points, the most promising first. A point that failed counts as the worst so far."""
        from scipy.stats import norm

        points, usable = self._random.random((CANDIDATES, self._dimensions)), np.isfinite(losses)
        if len(np.unique(losses[usable])) < 2:
            return points
        process = self._fit(seen, np.where(usable, losses, losses[usable].max()))
        mean, spread = process.predict(self._features(points), return_std=True)
        # The lowest loss seen is partly luck. The lowest that the process expects is not.
        gain, spread = process.predict(seen).min() - mean, np.maximum(spread, 1e-12)
        improvement = gain * norm.cdf(gain / spread) + spread * norm.pdf(gain / spread)
        return points[np.argsort(-improvement, kind="stable")]

    def _fit(self, seen: Floats, losses: Floats) -> Any:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

        if due := self._kernel is None or len(seen) >= self._fitted_on + POINTS_BETWEEN_FITS:
            shape = Matern(np.full(seen.shape[1], 0.5), (0.03, 30), nu=2.5)
            self._kernel = ConstantKernel(1, (1e-2, 1e3)) * shape + WhiteKernel(1e-2, (1e-8, 1))
            self._fitted_on = len(seen)
        process = GaussianProcessRegressor(
            self._kernel, optimizer="fmin_l_bfgs_b" if due else None, normalize_y=True
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A setting that does not matter runs to its bound.
            process.fit(seen, losses)
        self._kernel = process.kernel_
        # New points are judged by what is unknown about them, without the noise of measuring them.
        process.kernel_ = process.kernel_.k1
        return process


class SearchTrial(NamedTuple):
    point: Params
    repeat: int = 0
    """How often the point has been measured before. A repeat must use fresh seeds."""


class Tuner:
    def __init__(
        self,
        method: Method,
        space: SearchSpace,
        trials: int,
        seed: int,
        first: Sequence[Params] = (),
        *,
        with_repeats: bool = False,
    ) -> None:
        """The `first` points count among the trials. SPOT's repeats of its best point do not."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._method, self._space, self._left, self._with_repeats = method, space, trials, with_repeats
        self._spot = Spot(space.dimensions, space.features_at, seed)
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=TRIALS_AT_ONCE, seed=seed)
            if method == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        self._queue = deque(first)
        if method == "grid":
            # A grid that the trials cannot cover is sampled, since its first points are all in one corner.
            fits = len(first) + space.grid_size <= trials
            self._queue += space.grid() if fits else space.grid_sample(trials, seed)
        elif method == "spot":
            self._queue += map(space.point_at, self._spot.design(min(FIRST_POINTS, max(trials // 2, 1))))
        self._points: dict[str, Params] = {}
        self._losses: dict[str, list[float]] = {}
        self._asked: dict[str, optuna.Trial] = {}

    def ask(self, most: int = TRIALS_AT_ONCE) -> list[SearchTrial]:
        """The next trials, or none at the end. All must be told before the next are asked for."""
        most = TRIALS_AT_ONCE if self._method == "tpe" else most
        wave: list[SearchTrial] = []
        while self._left and len(wave) < most and (self._queue or self._method in ("random", "tpe")):
            self._left -= 1
            wave += self._new(self._queue.popleft() if self._queue else None)
        if self._method == "spot" and self._left and not wave:
            self._left -= 1
            wave = self._promising()
            wave += self._incumbent() if wave else []
        return wave

    def tell(self, trial: SearchTrial, loss: float) -> None:
        """Infinity stands for a failure, or a broken limit."""
        key = _key(trial.point)
        self._losses.setdefault(key, []).append(loss)
        if asked := self._asked.pop(key, None):
            self._study.tell(asked, loss)

    def ranking(self) -> list[tuple[float, Params]]:
        """By mean loss, the best first. The earlier point wins a tie."""
        means = [(float(np.mean(losses)), self._points[key]) for key, losses in self._losses.items()]
        return sorted(means, key=lambda entry: entry[0])

    def _new(self, point: Params | None) -> list[SearchTrial]:
        asked = None
        if not (point and point.get("as_written")):
            if point:
                self._study.enqueue_trial(point)
            point = self._space.suggest(asked := self._study.ask())
        if (key := _key(point)) in self._points:
            if asked:
                self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
            return []
        self._points[key] = point
        if asked:
            self._asked[key] = asked
        return [SearchTrial(point)]

    def _promising(self) -> list[SearchTrial]:
        known = [
            (self._points[key], loss)
            for key, losses in self._losses.items()
            if not self._points[key].get("as_written")
            for loss in losses
        ]
        seen = self._space.features_of([point for point, _ in known]) if known else np.empty((0, 0))
        for shares in self._spot.propose(seen, np.array([loss for _, loss in known])):
            if _key(point := self._space.point_at(shares)) not in self._points:
                return self._new(point)
        return []

    def _incumbent(self) -> list[SearchTrial]:
        """Measure the best point again, since it may lead by luck. Two equal losses show that it does not."""
        loss, point = self.ranking()[0]
        losses = self._losses[_key(point)]
        worth_it = np.isfinite(loss) and len(set(losses)) == len(losses) <= MOST_REPEATS
        return [SearchTrial(point, len(losses))] if self._with_repeats and worth_it else []


def _key(point: Params) -> str:
    return repr(sorted(point.items()))
