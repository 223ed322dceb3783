"""FTRL against River's optimiser, and on simulated clicks."""

import math
from collections import defaultdict

import numpy as np
import pytest
from river import optim

from tailrace.learners.ftrl import FTRLClassifier, FTRLRegressor
from tailrace.learners.tape import Layout, Tape
from tailrace.models.loading import bytes_in
from tests.streams import Driver, stream


def played(learner, hashes, labels, task="binary"):
    """Return each row's answer before it was learned, and the model."""
    count = len(labels)
    model = learner.new_model(Layout(task, 0, 0, 1, n_hashes=hashes.shape[1]))
    model.widen(width := int(labels.max()) + 1 if task != "regression" else 1)
    steps = np.column_stack([np.full(count, np.nan), labels]).ravel()
    nothing, votes = np.empty((count, 0)), np.empty((count, 1, width))
    tape = Tape(np.arange(count).repeat(2), steps, nothing, nothing.astype(np.int32), hashes.astype(np.int32))
    model.play(tape, nothing.astype(np.float32), votes, 0)
    return votes[:, 0], model


def clicks(count, rate, seed=0, values=2_000_000):
    """Three fields of long-tailed values, each with an effect of its own."""
    rng = np.random.default_rng(seed)
    ranks = rng.zipf(1.2, (count, 3)) % values + np.arange(3) * values
    effects = np.sin(ranks * 12.9898).sum(axis=1)
    chances = 1 / (1 + np.exp(-effects) * np.exp(effects).mean() / rate)
    return ranks * 2_654_435_761 % (2**31 - 1), rng.random(count) < chances, chances


@pytest.mark.parametrize(
    "settings", [{"l1": 0.0, "l2": 1.0}, {"l1": 0.4, "l2": 0.0, "alpha": 0.3, "beta": 0.5}]
)
def test_it_equals_rivers_optimiser(settings):
    settings = {"alpha": 0.1, "beta": 1.0} | settings
    rng = np.random.default_rng(1)
    hashes = rng.integers(20, size=(1_500, 3)) + [0, 20, 40]  # noqa: RUF005
    labels = rng.random(1_500) < 0.1 + 0.6 * (hashes[:, 0] < 5)
    answers, _ = played(FTRLClassifier(least_rate=0, **settings), hashes, labels)

    river, seen, expected = optim.FTRLProximal(**settings), [0.5, 0.5], []
    for names, y in zip(hashes.tolist(), labels.tolist(), strict=True):
        # River works its weights out at the start of a step, so one with no gradient brings them up to date.
        weights = river.step(defaultdict(float), dict.fromkeys(["bias", *names], 0.0))
        expected.append(1 / (1 + seen[0] / seen[1] * math.exp(-sum(weights.values()))))
        river.step(weights, dict.fromkeys(["bias", *names], expected[-1] - y))
        seen[y] += 1
    assert answers[1:, 1] == pytest.approx(expected[1:], abs=1e-5)


@pytest.mark.parametrize("rate", [0.02, 0.005])
def test_it_is_calibrated_on_rare_positives(rate):
    hashes, labels, chances = clicks(400_000, rate)
    answers = played(FTRLClassifier(), hashes, labels)[0][:, 1]
    assert answers[1:20_000].mean() == pytest.approx(labels[:20_000].mean(), rel=0.15)
    for part in np.array_split(200_000 + np.argsort(answers[200_000:]), 4):
        assert answers[part].mean() == pytest.approx(chances[part].mean(), rel=0.25)
    assert answers[200_000:].mean() == pytest.approx(chances[200_000:].mean(), rel=0.05)
    assert np.corrcoef(answers[200_000:], chances[200_000:])[0, 1] > 0.5


def test_it_follows_a_change_of_rate_however_old_it_is():
    (hashes, before, _), (_, after, chances) = clicks(500_000, 0.02), clicks(500_000, 0.06)
    answers, _ = played(FTRLClassifier(), hashes, np.append(before[:460_000], after[460_000:]))
    assert answers[480_000:, 1].mean() == pytest.approx(chances[480_000:].mean(), rel=0.1)


def test_its_memory_is_fixed():
    hashes = np.random.default_rng(0).integers(2**31, size=(100_000, 3))
    _, model = played(FTRLClassifier(bits=10), hashes, hashes[:, 0] % 5, "multiclass")
    assert bytes_in(model.state()) < 14 * 2**10


def test_it_learns_classes_and_numbers_from_hashes():
    hashes = np.random.default_rng(0).integers(30, size=(6_000, 1))
    answers, _ = played(FTRLClassifier(), hashes, hashes[:, 0] % 3, "multiclass")
    assert (answers[3_000:].argmax(axis=1) == hashes[3_000:, 0] % 3).all()
    answers, _ = played(FTRLRegressor(), hashes, 1e6 + 1e3 * hashes[:, 0], "regression")
    assert np.abs(answers[5_000:, 0] - 1e6 - 1e3 * hashes[5_000:, 0]).mean() < 1_000


def test_the_default_portfolio_reads_tokens_through_an_ftrl_sub_model():
    rng = np.random.default_rng(0)
    texts = [rng.choice(["spam", *map(str, range(12))], 5).tolist() for _ in range(1_500)]
    pairs = [({"text": " ".join(words)}, "spam" in words) for words in texts]
    driver = Driver(features={"fields": {"text": "tokens"}}, models=None).send(*stream(pairs))
    assert "portfolio.ftrl" in driver.votes[-1]["votes"]
    assert np.mean([made["prediction"] == made["label"] for made in driver.examples[1_000:]]) > 0.95
