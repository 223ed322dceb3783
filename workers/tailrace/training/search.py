"""Runs one job: searches the candidates, and trains the winner on all the examples.

A candidate is judged as it would be used: on the latest rows, having learned only from labels that
had arrived before the first of them.
"""

import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import optuna

from tailrace.engine.imported import pickled
from tailrace.topology import Topology
from tailrace.topology.retraining import Retrain
from tailrace.training.candidates import Choice, as_written, candidates_of, choose, fitted, losses
from tailrace.training.examples import ExampleSet
from tailrace.training.jobs import Job, JobFailed, Params, Trained

HELD_OUT_SHARE = 0.2
FEWEST_ROWS = 10
TRIALS_AT_ONCE = 4
"""Fixed, so that the search does not depend on how many cores there are."""
RANKING_KEPT = 3
STANDARD_ERRORS = 2.0
LARGEST_MODEL_BYTES = 200 * 2**20


class Runner(Protocol):
    """Where the work is done: in this process, or as Ray tasks."""

    def share(self, examples: ExampleSet) -> Any:
        """Return something that a task's function receives as the examples."""

    def map(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]: ...


class Inline:
    def share(self, examples: ExampleSet) -> ExampleSet:
        return examples

    def map(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [function(*arguments) for arguments in calls]


class Split(NamedTuple):
    held_out_from_ms: int
    drift_ms: int | None

    def training(self, examples: ExampleSet, choice: Choice) -> ExampleSet:
        if choice.recent_only and self.drift_ms is not None:
            return examples[examples.known_ms >= self.drift_ms]
        return examples


class Score(NamedTuple):
    loss: float
    baseline_loss: float
    standard_error: float
    error: str | None = None


def split_of(examples: ExampleSet, drift_ms: int | None) -> Split:
    """After a drift, only later rows can tell which model is good now."""
    for since_ms in (drift_ms, None):
        pool = examples if since_ms is None else examples[examples.known_ms >= since_ms]
        if len(pool):
            start_ms = int(pool.times_ms[int(len(pool) * (1 - HELD_OUT_SHARE))])
            if min((pool.known_ms < start_ms).sum(), (pool.times_ms >= start_ms).sum()) >= FEWEST_ROWS:
                return Split(start_ms, since_ms if len(pool) < len(examples) else None)
    raise JobFailed(
        f"{len(examples)} examples are too few, or too close in time for the labels' delay, to test on"
    )


def validate(
    topology: Topology, choice: Choice, examples: ExampleSet, split: Split, previous: bytes | None
) -> Score:
    training = split.training(examples[examples.known_ms < split.held_out_from_ms], choice)
    try:
        model = fitted(topology, choice, training, previous)
        held_out = examples[examples.times_ms >= max(split.held_out_from_ms, model.cutoff_ms + 1)]
        answers = model.predict(held_out.numbers, held_out.texts.T.tolist())
    except Exception as error:
        return Score(np.inf, np.inf, np.inf, f"{choice.name}: {type(error).__name__}: {error}"[:200])
    if len(held_out) < FEWEST_ROWS:
        return Score(np.inf, np.inf, np.inf, "there are too few new examples")
    if not np.isfinite(answers).all():
        return Score(np.inf, np.inf, np.inf, f"{choice.name} raised, or gave an unusable answer")

    regression, seen = not model.classes, training.targets(model.classes)
    usual = [np.median(seen)] if regression else [(seen == k).mean() for k in range(len(model.classes))]
    targets = held_out.targets(model.classes)
    own, baseline = (
        losses(given, targets, regression) for given in (answers, np.tile(usual, (len(answers), 1)))
    )
    return Score(float(own.mean()), float(baseline.mean()), float((own - baseline).std() / np.sqrt(len(own))))


def train(
    topology: Topology, choice: Choice, examples: ExampleSet, split: Split, previous: bytes | None
) -> bytes | str:
    """Return the model's pickle, or what went wrong."""
    try:
        data = pickled(fitted(topology, choice, split.training(examples, choice), previous))
        pickle.loads(data)
    except Exception as error:
        return f"{choice.name}: {type(error).__name__}: {error}"[:200]
    return (
        data if len(data) <= LARGEST_MODEL_BYTES else f"{choice.name} is over {LARGEST_MODEL_BYTES >> 20} MiB"
    )


def run_job(
    job: Job,
    topology: Topology,
    settings: Retrain,
    examples: ExampleSet,
    runner: Runner,
    previous: bytes | None,
    until: float = np.inf,
) -> Trained:
    """No trial starts once `time.monotonic()` has passed `until`."""
    split, shared = split_of(examples, job.drift_ms), runner.share(examples)
    previous = previous if job.mode == "increment" and job.best_so_far else None
    search = _Search(job, topology, settings, after_drift=split.drift_ms is not None)
    tried: list[tuple[Score, Choice, Params]] = []
    while (wave := search.ask()) and not (tried and time.monotonic() > until):
        scores = runner.map(validate, [(topology, choice, shared, split, previous) for _, choice in wave])
        for (trial, choice), score in zip(wave, scores, strict=True):
            tried.append((score, choice, search.tell(trial, score)))
    tried.sort(key=lambda entry: entry[0].loss)
    score, choice, _ = tried[0]
    if score.error:
        raise JobFailed(score.error)

    ranking = [params for other, _, params in tried[:RANKING_KEPT] if not other.error]
    figures = {
        "candidate": choice.name,
        "settings": choice.settings,
        "trials": len(tried),
        "failed_trials": sum(bool(other.error) for other, _, _ in tried),
        "examples": len(split.training(examples, choice)),
        "cutoff": int(examples.known_ms.max()),
        "held_out_loss": score.loss,
        "baseline_loss": score.baseline_loss,
    }
    if score.baseline_loss - score.loss <= STANDARD_ERRORS * score.standard_error:
        return Trained(None, ranking, figures)
    (model,) = runner.map(train, [(topology, choice, shared, split, previous)])
    if isinstance(model, str):
        raise JobFailed(model)
    return Trained(model, ranking, figures | {"bytes": len(model)})


class _Search:
    """Optuna's TPE, from the points that the job's mode says to try first."""

    def __init__(self, job: Job, topology: Topology, settings: Retrain, after_drift: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=TRIALS_AT_ONCE, seed=(topology.seed + job.number) % 2**32
        )
        self._study = optuna.create_study(sampler=sampler)
        self._candidates, self._after_drift = candidates_of(topology, settings), after_drift
        self._seen: set[str] = set()

        searching = job.mode in ("warm_start", "restart") or not job.best_so_far
        starts = [] if job.mode == "restart" else job.best_so_far[: None if searching else 1]
        if searching:
            named = {params["candidate"] for params in starts}
            starts = [*starts, *(as_written(name) for name in self._candidates if name not in named)]
        points = [params | {"recent_only": after_drift} for params in starts]
        points += [starts[0] | {"recent_only": False}] if after_drift else []
        for params in points:
            self._study.enqueue_trial(params, user_attrs={"as_written": params.get("as_written", False)})
        self._left = max(settings.budget.trials, len(self._candidates)) if searching else len(points)

    def ask(self) -> list[tuple[Any, Choice]]:
        wave: list[tuple[Any, Choice]] = []
        while self._left and len(wave) < TRIALS_AT_ONCE:
            self._left -= 1
            trial = self._study.ask()
            choice = choose(trial, self._candidates, self._after_drift)
            if repr(choice) in self._seen:
                self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                self._seen.add(repr(choice))
                wave.append((trial, choice))
        return wave

    def tell(self, trial: Any, score: Score) -> Params:
        self._study.tell(trial, score.loss)
        return {**trial.params, **trial.user_attrs}
