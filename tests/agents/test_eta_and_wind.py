"""The shipped regressions in a worker, and the jobs' settings with `rekey` and Avro."""

import pytest

from benchmarks.simulated import replayed
from examples import clicks, eta, fraud, wind
from tailrace.topology import load_topology
from tests.agents.test_fraud_and_clicks import define, require_a_clean_audit
from tests.kafka.test_feed import feed
from tests.records.conftest import registry, writers  # noqa: F401
from tests.records.registries import avro_reader


def in_order(predictions):
    """An id has many rows."""
    return sorted(predictions, key=lambda made: (made["id"], made["time"]))


@pytest.mark.parametrize(("name", "size"), [("eta", 200), ("wind", 80)])
def test_a_worker_gives_what_a_backtest_does_and_an_audit_agrees(job, name, size):
    rows = {"eta": eta, "wind": wind}[name].simulate(size)
    define(job, name)
    feed(job, rows, "--partitions", "2", partitions=2)
    job.start()
    _, expected = replayed(load_topology(job.path), rows, partitions=2)
    assert in_order(job.read("predictions", len(rows))) == in_order(expected)
    assert None not in expected[-1]["quantiles"].values()
    require_a_clean_audit(job, len(rows))


@pytest.mark.parametrize(
    ("name", "field", "simulate"),
    [
        ("eta", "quantiles", lambda: eta.simulate(100)),
        ("clicks", "threshold", lambda: clicks.simulate(600, hours=3, rate=0.2, later_rate=0.2)),
        ("fraud", "threshold", lambda: fraud.simulate(1_500, days=90)),
    ],
)
def test_rekeyed_and_in_avro(job, registry, writers, name, field, simulate):  # noqa: F811
    rows = simulate()
    define(job, name, partitions=1, rekey=True, outputs={"format": "avro"}, registry={"url": registry.url})
    feed(job, rows, "--partitions", "1", partitions=1)
    job.start()
    _, expected = replayed(load_topology(job.path), rows)
    job.until(lambda: len(job.messages("predictions")) == len(rows), "predictions")
    read = avro_reader(writers.client)
    assert [read(message.value()) for message in job.messages("predictions")] == expected
    assert expected[-1][field] != expected[0][field]
    require_a_clean_audit(job, len(rows))
