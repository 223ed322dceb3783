"""`minus`, `skip_if` and `revise`, on topics and in files. The wait is one second."""

import random

import orjson
import pytest

from tailrace.backtesting.options import Data
from tailrace.engine.pending import spilled
from tailrace.errors import ConfigError
from tailrace.records.files.datafile import open_data_file
from tailrace.records.files.messages import check_publishable, messages
from tests.backtest.running import nonzero, run
from tests.state.simulation import FIELDS, Simulation, messy_stream
from tests.streams import NOW_MS, Driver, Record, label, row, topology

T0 = 1_704_067_200_000
ARRIVALS = {"field": "arrived", "minus": "time", "match": "all", "wait": "1h"}
DECLINED = {"skip_if": {"status": ["declined", 51]}, "default": False}


def learned(driver):
    return [(example["id"], example["label"]) for example in driver.examples]


@pytest.mark.parametrize(
    "arrived", ["2024-01-01T00:10:00Z", "2024-01-01 01:10:00+01:00", T0 + 600_000, T0 // 1000 + 600]
)
def test_each_row_learns_the_time_that_was_left_when_it_came(arrived):
    driver = Driver(task="regression", labels=ARRIVALS | {"unit": "m"})
    driver.send(row("x", T0), row("x", T0 + 90_000), label("x", T0 + 700_000, {"arrived": arrived}))
    assert learned(driver) == [("x", 10), ("x", 8.5)]
    assert driver.counts == {"joined": 2, "matched": 1}


def test_a_default_is_a_span_already_and_a_label_that_is_no_time_is_rejected():
    driver = Driver(task="regression", labels=ARRIVALS | {"default": 3600, "silence": "off"})
    driver.send(row("x", T0), row("y", T0), label("y", T0 + 1, {"arrived": "soon"})).tick(T0 + 3_600_001)
    assert learned(driver) == [("x", 3600)]
    assert "field 'arrived' is not an ISO 8601 time" in driver.rejects[0]["reason"]


@pytest.mark.parametrize("record", [label, row])
def test_a_cancellation_on_either_topic_ends_all_rows_of_its_order(record):
    driver = Driver(task="regression", labels=ARRIVALS | {"skip_if": {"order.status": "cancelled"}})
    cancellation = record("x", T0 + 9, {"order": {"status": "CANCELLED"}})
    driver.send(row("x", T0), row("y", T0), row("x", T0 + 5), cancellation)
    ended = {"cancelled": 2, "matched": 1} if record is label else {"cancelled": 3}
    assert driver.counts == ended | {"waiting": 1}


def test_a_declined_payment_is_predicted_and_never_learned_or_defaulted():
    rows = [row("a", 0, {"status": "declined"}), row("b", 1), row("c", 2, {"status": "ok"}), row("d", 3)]
    labels = [label("a", 5), label("b", 6, {"status": 51.0}), label("d", 7, {"label": 1, "status": {}})]
    driver = Driver(labels=DECLINED).send(*rows, *labels).tick(2000)
    assert len(driver.predictions) == 4
    assert learned(driver) == [("c", False), ("d", True)]
    assert driver.counts == {"cancelled": 2, "defaulted": 1, "joined": 1, "matched": 2, "unused": 1}


def test_declines_do_not_hide_an_outage_of_the_real_labels():
    rows = [row(i, 10 * i) for i in range(1000)]
    labels = [
        label(i, 10 * i + 5, {"status": "declined"} if i % 2 else True)
        for i in range(1000)
        if i % 2 or i < 400
    ]
    driver = Driver(labels=DECLINED).send(*rows, *labels)
    assert len(driver.alerts_of("labels_silent")) == 1
    assert "defaulted" not in driver.counts


def test_the_last_label_within_the_wait_is_learned_once_at_the_deadline():
    driver = Driver(labels={"revise": True})
    driver.send(row("x", 0), label("x", 100, True), label("x", 900, False)).tick(1000)
    assert not driver.examples
    driver.send(label("x", 1001, True))
    assert [(example["label"], example["label_time"]) for example in driver.examples] == [(False, 900)]
    assert driver.counts == {"joined": 1, "matched": 1, "revised": 1, "repeated": 1}


def test_a_revision_goes_by_its_time_and_may_come_before_its_row():
    labels = [label("x", 0, True), label("x", 5, False), label("y", 30, False), label("y", 25, True)]
    driver = Driver(labels={"revise": True}).send(row("x", 10), row("y", 20), *labels).tick(2000)
    assert learned(driver) == [("x", False), ("y", False)]
    assert driver.counts == {"joined": 2, "matched": 2, "revised": 1, "repeated": 1}


ORDERS = """\
order,at,a,b,status,arrived
1,13/01/2024 10:00,1,2,,13/01/2024 10:30
2,13/01/2024 10:05,1,2,,
1,13/01/2024 10:20,1,2,ok,13/01/2024 10:30
2,13/01/2024 10:25,1,2,Cancelled,
3,13/01/2024 10:26,1,2,,never
4,13/01/2024 10:40,1,2,,13/01/2024 10:41
"""


def orders(**labels):
    settings = ARRIVALS | {"unit": "m", "skip_if": {"status": "cancelled"}} | labels
    return topology(task="regression", features={"id_field": "order", "time_field": "at"}, labels=settings)


def test_a_file_of_orders_gives_the_same_when_fed(tmp_path):
    (path := tmp_path / "orders.csv").write_text(ORDERS)
    defined = orders(time_field="arrived")
    with open_data_file(path, defined) as data:
        fed = Driver(defined).send(*(Record(m.is_label, m.key, NOW_MS, m.value) for m in messages(data)))
    assert learned(fed) == [("1", 30), ("1", 10), ("4", 1)]
    assert fed.counts == {"joined": 3, "cancelled": 2, "waiting": 1, "matched": 2, "rejected": 1}
    # With no time of its own, an arrival is known when it happens.
    for each in (defined, orders()):
        (result,), predictions = run([each], Data(path))
        assert nonzero(result.counts) == fed.counts
        assert predictions == fed.predictions
    with open_data_file(path, defined, delay=2) as data, pytest.raises(ConfigError, match="--delay would"):
        check_publishable(data)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"labels": {"minus": "time"}}, "needs task: regression"),
        ({"labels": {"unit": "m"}}, "unit needs"),
        ({"labels": {"early": True}}, "labels.default: false"),
        ({"labels": {"early": True, "default": False, "revise": True}}, "cannot be taken back"),
        ({"labels": {"skip_if": {"status": ""}}}, "empty text"),
        ({"task": "multiclass", "labels": {"sample_negatives": 0.5}}, "needs task: binary"),
        ({"warm_start": "history.csv"}, "needs a time_field"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        topology(**settings)


FAILING = {"linear": "linear", "bad": {"use": "tests.models.GoesBad", "with": {"after": 150}}}
SETUPS = {
    "revised": {"labels": {"revise": True, "skip_if": {"city": "c3"}}},
    "arrivals": {
        "task": "regression",
        "labels": {"minus": "time", "time_unit": "s", "match": "all", "skip_if": {"city": "c3"}},
    },
    "early": {"labels": {"default": False, "early": True}, "models": FAILING, "drift": {"action": "reset"}},
    "both": {"labels": {"default": False, "early": True, "sample_negatives": 0.5}, "models": None},
    "sampled": {"labels": {"sample_negatives": 0.3}, "models": FAILING},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_batches_shelves_and_crashes_change_nothing(setup, monkeypatch):
    monkeypatch.setattr(spilled, "PAGE_ROWS", 4)
    defined = topology(features=FIELDS, **SETUPS[setup])
    rows, labels = messy_stream(defined.task, 0)
    if defined.labels.revise:
        changed = [label(sent.key, sent.time_ms + 500, n % 2) for n, sent in enumerate(labels[::3])]
        labels = sorted(labels + changed, key=lambda record: record.time_ms)
    calm, disturbed = (Simulation(defined, (rows, labels), rng).run() for rng in (None, random.Random(1)))
    assert disturbed.crashes
    assert disturbed.most_spilled > 8
    for output in ("predictions", "votes", "examples", "alerts"):
        assert disturbed.published[f"t.{output}"] == calm.published[f"t.{output}"]
    counts = disturbed.state.partition.counts
    assert counts == calm.state.partition.counts
    assert sum(counts.values()) == len(rows) + len(labels)
    examples = list(map(orjson.loads, calm.published["t.examples"]))
    assert len(examples) == counts["joined"] + counts["defaulted"] > 500
    assert (counts["revised"] > 100) == defined.labels.revise
