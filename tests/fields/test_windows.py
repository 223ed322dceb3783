"""Windows against pandas and against a plain count, and that no later row reaches one."""

import bisect
import random

import numpy as np
import pytest

from tailrace.backtesting.options import Data
from tailrace.engine.pending.window_history import COUNT, MOST_OVERTAKEN, SINCE_LAST, SUM, WindowHistory
from tailrace.errors import DataError
from tailrace.records.blocks import FeatureBlock
from tailrace.records.decode import Decoder
from tailrace.records.placement import spread
from tailrace.records.routing import partitions_of
from tests.backtest.running import run
from tests.datafiles import backtest, write_jsonl
from tests.fields.payments import FEATURES, LABELS, WINDOWS, by_pandas, payments, records, windows_in
from tests.streams import NOW_MS, Driver, raw, row, topology

HOUR_MS = 3_600_000


def defined(features=None, labels=None, **rest):
    features = FEATURES | {"fields": WINDOWS} | (features or {})
    return topology(features=features, labels=LABELS | (labels or {}), models={"m": "last_label"}, **rest)


def examples_of(rows, **features):
    of_rows, of_labels = records(rows)
    return Driver(defined(features, {"wait": "30d"})).send(*of_rows, *of_labels)


def test_windows_equal_pandas():
    rows = payments(2_500)
    assert windows_in(examples_of(rows).examples) == by_pandas(rows)


@pytest.mark.parametrize("seed", range(4))
def test_a_window_holds_the_earlier_rows_of_its_span_whatever_the_batches_and_disorder(seed):
    rng, count, most = np.random.default_rng(seed), 3_000, (10**6, 150)[seed % 2]
    entities = np.floor(rng.random(count) ** 4 * 400) * 1_024  # Many share a bucket.
    times_ms = np.arange(count) * 20_000 - rng.integers(HOUR_MS // 2, size=count) * (rng.random(count) < 0.2)
    amounts, spans_ms = rng.integers(100, size=count).astype(float), [HOUR_MS // 10, 2 * HOUR_MS]
    history, answers = WindowHistory(spans_ms, most), []
    for part in np.split(np.arange(count), np.sort(rng.integers(count, size=30))):
        answers += list(history.play(entities[part], amounts[part], times_ms[part]).values)
        state, history = history.state(), WindowHistory(spans_ms, most)
        history.load(state)
        assert len(history) <= min(most + 1, 900)

    kept = {}  # For each entity, the arrivals that it holds, and its (time, amount) pairs in order of time.
    for i, answer in enumerate(answers):
        arrivals, own = kept.setdefault(entities[i], ([], []))
        while arrivals and arrivals[0] < i - most:
            del arrivals[0], own[0]
        for span_ms, values in zip(spans_ms, answer, strict=True):
            within = [amount for time_ms, amount in own if times_ms[i] - span_ms < time_ms <= times_ms[i]]
            assert (values[COUNT], values[SUM]) == (len(within), sum(within))
        earliest_ms = own[-MOST_OVERTAKEN - 1][0] if len(own) > MOST_OVERTAKEN else times_ms[i]
        bisect.insort(own, (max(times_ms[i], earliest_ms), amounts[i]), key=lambda pair: pair[0])
        arrivals.append(i)


def by_definition(entities, amounts, times_ms, span_ms):
    """[row, COUNT, SUM or SINCE_LAST], from nothing but the rows' own times."""
    values = np.empty((len(entities), 3))
    for i, time_ms in enumerate(times_ms):
        ages_ms = time_ms - times_ms[:i]
        within = (entities[:i] == entities[i]) & (ages_ms >= 0) & (ages_ms < span_ms)
        values[i, COUNT] = within.sum()
        values[i, SUM] = amounts[:i][within].sum()
        values[i, SINCE_LAST] = ages_ms[within].min() / 1000 if within.any() else np.nan
    return values


@pytest.mark.parametrize("minutes", [30, 45, 59])
@pytest.mark.parametrize("span_ms", [HOUR_MS // 12, HOUR_MS])
@pytest.mark.parametrize("whose", ["a busy entity", "its own entity"])
def test_a_row_from_the_future_moves_no_other_row(minutes, span_ms, whose):
    rng, count, fast = np.random.default_rng(minutes), 2_000, 1_000
    entities, amounts = rng.integers(6, size=count).astype(float), rng.integers(100, size=count).astype(float)
    times_ms = np.arange(count) * 10_000
    # One entity's rows stall for 55 minutes, and come from then on as late as that, which is allowed.
    entities[fast - 330 : fast] %= 5
    times_ms[fast:][entities[fast:] == 5] -= 55 * 60_000
    entities[fast] = 0 if whose == "a busy entity" else 99
    times_ms[fast] = fast * 10_000 + minutes * 60_000

    history, answers = WindowHistory([span_ms], 10**6), []
    for part in np.split(np.arange(count), np.sort(rng.integers(count, size=30))):
        answers += list(history.play(entities[part], amounts[part], times_ms[part]).values[:, 0])
        state, history = history.state(), WindowHistory([span_ms], 10**6)
        history.load(state)
    expected = by_definition(entities, amounts, times_ms, span_ms)
    np.testing.assert_array_equal(np.delete(answers, fast, axis=0), np.delete(expected, fast, axis=0))


@pytest.mark.parametrize("seed", range(5))
def test_no_later_row_and_no_label_leaks_into_a_window(seed):
    rng, rows = random.Random(seed), payments(200, seed, cards=3)
    for x in rng.sample(rows, 40):
        x["at"] -= rng.randrange(600_000)
    chosen = rng.choice([x for x in rows[50:150] if x["card"]])
    position = rows.index(chosen)

    def changed(is_changed):
        altered = [
            x | {"amount": 1e15, "label": not x["label"]} if is_changed(i, x) else x
            for i, x in enumerate(rows)
        ]
        return windows_in(examples_of(altered).examples)[chosen["id"]]

    original = changed(lambda i, x: False)
    assert changed(lambda i, x: i >= position or x["at"] > chosen["at"]) == original
    assert changed(lambda i, x: i < position) != original
    assert original["uses_long"] <= sum(
        x["card"] == chosen["card"] and x["at"] <= chosen["at"] for x in rows[:position]
    )


def test_a_huge_amount_leaves_no_trace_and_a_rejected_row_never_counts():
    rows = [x | {"card": "c", "amount": 0.1} for x in payments(400, ties=False)]
    rows[3]["amount"], rows[390]["amount"] = 1e18, "much"
    found, expected = windows_in(examples_of(rows).examples), by_pandas(rows[4:390] + rows[391:])
    assert found["p399"] == pytest.approx(expected["p399"])


def test_a_full_history_forgets_its_oldest_rows_and_says_so_once():
    driver = examples_of([x | {"card": "c"} for x in payments(300)], max_window_rows=20)
    assert max(values["uses_long"] for values in windows_in(driver.examples).values()) == 20
    assert len(driver.alerts_of("windows_capped")) == 1
    assert not examples_of(payments(600), max_window_rows=300).alerts_of("windows_capped")


@pytest.mark.parametrize("rekey", [False, True])
def test_a_backtest_in_partitions_has_the_same_windows(tmp_path, rekey):
    rows = payments(600)
    echo = {"use": "tests.fields.test_windows.Echo"}
    chosen = topology(task="regression", features=FEATURES, labels=LABELS, models={"m": echo}, rekey=rekey)
    path = write_jsonl(tmp_path / "rows.jsonl", [x | {"label": 1e6} for x in rows])
    _, predictions = backtest(path, chosen, partitions=3)
    expected = by_pandas(rows)
    assert [made["prediction"] for made in predictions] == [expected[x["id"]]["spent"] or 0 for x in rows]


def test_a_warm_start_fills_the_windows(tmp_path):
    rows = [x | {"label": 1e6} for x in payments(300, ties=False)]
    history = {"file": str(write_jsonl(tmp_path / "history.jsonl", rows))}
    echo = {"m": "tests.fields.test_windows.Echo"}
    chosen = topology(task="regression", features=FEATURES, labels=LABELS, models=echo, warm_start=history)
    _, predictions = run([chosen], Data(write_jsonl(tmp_path / "rows.jsonl", rows[200:])))
    expected = [by_pandas(rows)[x["id"]]["spent"] or 0 for x in rows[200:210]]
    assert [made["prediction"] for made in predictions[:10]] == expected


class Echo:
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x.get("spent", 0)


@pytest.mark.parametrize(
    "features",
    [
        {"id_field": None},
        {"fields": WINDOWS | {"busy": {"type": "count", "per": "city", "over": "1h"}}},
    ],
)
def test_a_backtest_stops_where_an_entity_is_spread(tmp_path, features):
    path = write_jsonl(tmp_path / "rows.jsonl", payments(200))
    with pytest.raises(DataError, match=r"rows of one (card|city) are spread .* key the rows by"):
        backtest(path, defined(features), partitions=3)
    assert len(backtest(path, defined(features, check_placement=False), partitions=3)[1]) == 200


def test_partitions_that_were_added_are_no_spread_and_a_keyless_producer_is():
    chosen, (rows, _) = defined(), records(payments(400))

    def verdict(homes, rows):
        decode = Decoder(chosen).features
        sample: dict[int, FeatureBlock] = {
            n: decode(raw([r for r, home in zip(rows, homes, strict=True) if home == n]), NOW_MS)
            for n in range(4)
        }
        return spread(chosen, sample, 4)

    keys = [record.key for record in rows]
    assert verdict([*partitions_of(keys[:200], 2), *partitions_of(keys[200:], 4)], rows) is None
    assert "spread" in verdict([i // 50 % 4 for i in range(400)], [row(None, *r[2:]) for r in rows])
