"""Holdout, cross-validation and re-evaluation, against plain River loops."""

import numpy as np
import pytest
from river import linear_model, preprocessing
from sklearn.metrics import brier_score_loss

from tailrace.backtesting.copies import draw_lessons
from tailrace.errors import ConfigError
from tailrace.records.files import spool
from tests.backtest.running import on_rows
from tests.backtest.test_figures import ECHO
from tests.datafiles import TIMED, table
from tests.streams import topology


def river_brier(rows, lessons, delay=1, tested=slice(None)):
    """Row i is learned `lessons[i]` times, just before row i + delay."""
    model, said = preprocessing.StandardScaler() | linear_model.LogisticRegression(), []
    xs = [{"a": row["a"], "b": row["b"]} for row in rows]
    for i, x in enumerate(xs):
        for _ in range(lessons[i - delay] if i >= delay else 0):
            model.learn_one(xs[i - delay], rows[i - delay]["label"])
        said.append(model.predict_proba_one(x)[True])
    return brier_score_loss(np.array([row["label"] for row in rows])[tested], np.array(said)[tested])


@pytest.mark.parametrize(("folding", "share"), [("cross", 0.9), ("split", 0.1), ("bootstrap", 1)])
def test_cross_validation(tmp_path, folding, share):
    lessons = draw_lessons(folding, 20_000, 10, np.random.default_rng([0, 1]))
    assert lessons.mean(axis=0) == pytest.approx([share] * 10, abs=0.02)
    assert set(lessons.sum(axis=1)) == {10 * share} or lessons.var() == pytest.approx(1, abs=0.02)

    rows = table(200)
    result, _ = on_rows(tmp_path, rows, topology(), delay=9, cross_validate=folding)
    expected = [river_brier(rows, own, delay=9) for own in lessons.T]
    assert [copy["brier"] for copy in result.cross_validation.copies] == pytest.approx(expected)
    assert result.cross_validation.metrics["brier"] == pytest.approx(np.mean(expected))


def test_rows_that_are_held_out_are_scored_and_never_learned(tmp_path):
    rows, tested = table(500), np.arange(500) % 100 >= 70
    result, _ = on_rows(tmp_path, rows, topology(), delay=3, holdout=(70, 30))
    assert result.holdout.scored == 150
    assert result.holdout.metrics["brier"] == pytest.approx(river_brier(rows, 1 - tested, 3, tested))


def test_reevaluation_runs_from_the_served_prediction_to_test_then_train_in_label_order(tmp_path):
    rows = table(300)
    result, _ = on_rows(tmp_path, rows, topology(**TIMED), reevaluate=10)
    by_label = sorted(rows, key=lambda row: row["known"])
    assert result.reevaluation[0] == result.metrics
    assert result.reevaluation[-1]["brier"] == pytest.approx(river_brier(by_label, [1] * 300))


def test_a_long_wait_gets_better_slice_by_slice_past_the_cap_on_kept_predictions(tmp_path):
    result, _ = on_rows(tmp_path, table(240), topology(), delay=80, reevaluate=1)
    briers = [scores["brier"] for scores in result.reevaluation]
    assert len(set(briers[1:])) == 11
    assert briers == sorted(briers, reverse=True)


def test_a_frozen_model_scores_the_same_in_all_bins(tmp_path):
    result, _ = on_rows(tmp_path, table(200), topology(models=ECHO, **TIMED), reevaluate=3)
    assert result.reevaluation == [result.metrics] * 12


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_portfolio_under_all_schemes_whatever_the_batches(tmp_path, monkeypatch, task):
    rows = [row | ({"label": ""} if i % 9 == 0 else {}) for i, row in enumerate(table(300, task))]
    settings = topology(
        task=task, models=None, features=TIMED["features"], labels={"time_field": "known", "wait": "25s"}
    )
    options = {
        "cross_validate": "bootstrap",
        "folds": 2,
        "holdout": (40, 10),
        "reevaluate": 10,
        "label_share": 0.9,
    }
    result, predictions = on_rows(tmp_path, rows, settings, **options)

    assert result.reevaluation[0] == result.metrics
    assert predictions == on_rows(tmp_path, rows, settings, label_share=0.9)[1]
    loss = "mae" if task == "regression" else "brier"
    assert result.cross_validation.metrics[loss] < result.baseline[loss]
    monkeypatch.setattr(spool, "FEWEST_ROWS_OUT", 11)
    assert on_rows(tmp_path, rows, settings, **options)[0] == result


def test_a_topology_that_resets_is_refused_since_its_copies_would_not(tmp_path):
    with pytest.raises(ConfigError, match="members and their ensemble alone"):
        on_rows(tmp_path, table(9), topology(drift={"action": "reset"}), holdout=(2, 1))
