"""The shipped topologies in a worker: a worker gives what a backtest does, and an audit agrees."""

import orjson

from benchmarks.simulated import replayed, shipped
from examples import clicks, fraud
from tailrace.topology import load_topology
from tests.datafiles import write_csv
from tests.kafka.test_audit import audit
from tests.kafka.test_feed import feed


def define(job, name, **sections):
    topics = {side: {"topic": job.topic(side)} for side in ("features", "labels")}
    document = shipped(name, **topics).design() | sections
    job.define(**{key: value for key, value in document.items() if key != "name"})


def require_as_backtested(job, rows):
    _, expected = replayed(load_topology(job.path), rows, partitions=2)
    made = {prediction["id"]: prediction for prediction in job.read("predictions", len(rows))}
    assert [made[prediction["id"]] for prediction in expected] == expected


def require_a_clean_audit(job, rows):
    findings = [audit(job, partition) for partition in range(job.partitions)]
    assert [found.first_differences for found in findings] == [[]] * job.partitions
    assert sum(found.rows for found in findings) == rows


def test_fraud_with_a_warm_start_that_a_restart_does_not_repeat(job):
    payments = fraud.simulate(6_000, days=150)
    history, live = write_csv(job.folder / "history.csv", payments), payments[3_000:5_900]
    define(job, "fraud", warm_start=str(history))
    feed(job, live, "--partitions", "2", partitions=2)
    worker = job.start()
    require_as_backtested(job, live)
    worker.stop()

    history.unlink()
    feed(job, payments[5_900:], partitions=2)
    job.start()
    assert not any(prediction["cold"] for prediction in job.read("predictions", 3_000))
    kinds = [orjson.loads(alert.value())["kind"] for alert in job.committed("alerts")]
    assert kinds.count("warm_started") == 2
    job.until(lambda: len(job.messages("examples")) > 1_000, "examples")
    learned = {orjson.loads(example.value())["id"] for example in job.committed("examples")}
    assert not learned & {payment["payment"] for payment in payments if payment["status"] == "declined"}
    require_a_clean_audit(job, 3_000)


def test_clicks_that_are_learned_early(job):
    impressions = clicks.simulate(4_000, hours=3, rate=0.1, later_rate=0.1)
    define(job, "clicks")
    feed(job, impressions, "--partitions", "2", partitions=2)
    job.start()
    require_as_backtested(job, impressions)
    job.until(lambda: len(job.messages("examples")) > 2_500, "examples")
    examples = [orjson.loads(example.value()) for example in job.committed("examples")]
    clicked = {impression["impression"] for impression in impressions if impression["clicked"]}
    assert len({example["id"] for example in examples}) == len(examples)
    assert sum(example["label"] != (example["id"] in clicked) for example in examples) <= 3  # Late clicks.
    require_a_clean_audit(job, 4_000)
