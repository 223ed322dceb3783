"""Real workers on real Kafka, with no faults injected."""

import signal
import time
from datetime import UTC, datetime

import orjson
import psutil
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource, ResourceType
from typer.testing import CliRunner

from tailrace.cli import app
from tests.kafka.cluster import eventually
from tests.kafka.oracle import assert_exactly_once
from tests.streams import LOGISTIC, Driver, examples, label, row, stream


def an_hour_ago_ms():
    return int(time.time() * 1000) - 3_600_000


def probabilities(predictions):
    return [prediction["probability"] for prediction in predictions]


def test_a_worker_resumes_after_sigterm_and_after_its_group_offsets_expire(job):
    job.define().create()
    records, base_ms = stream(examples(600), delay=20), an_hour_ago_ms()

    def run_until(rows, start):
        job.send([record for record in records if 10 * (rows - 200) <= record.time_ms < 10 * rows], base_ms)
        worker = start()
        job.read("predictions", rows)
        worker.stop()
        return worker

    assert "Left the group" in run_until(200, job.start).log
    job.admin.delete_consumer_groups([job.name])[job.name].result()
    run_until(400, job.start)
    faust = ["-m", "faust", "-A", "tailrace.agents", "worker"]
    run_until(600, lambda: job.spawn(faust, {"TAILRACE_TOPOLOGY": str(job.path)}))
    assert probabilities(job.read("predictions", 600)) == probabilities(Driver().send(*records).predictions)


def test_under_fausts_own_command_only_the_metrics_port_is_opened(job):
    environment = {"TAILRACE_TOPOLOGY": str(job.define().create().path), "TAILRACE_METRICS": "127.0.0.1:0"}
    worker = job.spawn(["-m", "faust", "-A", "tailrace.agents", "worker"], environment).wait_for(
        "Serving part"
    )
    sockets = psutil.Process(worker.process.pid).net_connections()
    assert [own.laddr.ip for own in sockets if own.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_bad_records_outputs_and_the_topics_that_we_own(job):
    models = {"first": LOGISTIC, "second": "last_label"}
    job.define(models=models, labels={"wait": "1h"}, outputs={"examples": job.topic("learned")}).create(3)
    job.send(
        [row("k", 0), row("k", 1, b"\xff{"), row("k", 2, None), row("other", 3), label("k", 4)],
        an_hour_ago_ms(),
    )
    job.start()

    assert {prediction["id"] for prediction in job.read("predictions", 2)} == {"k", "other"}
    (reject,) = job.read("rejects", 1)
    assert (reject["topic"], reject["partition"]) == (job.topic("features"), job.partition_of(b"k"))
    assert (reject["offset"], reject["value"]) == (1, "\\xff{")
    assert set(job.read("votes", 2)[0]["votes"]) == {"first", "second"}
    assert job.read("learned", 1)[0]["features"] == {"a": 1, "b": 2}
    for output in ("predictions", "votes", "learned", "rejects"):
        for message in job.messages(output):
            assert message.partition() == job.partition_of(message.key())

    journal = ConfigResource(ResourceType.TOPIC, job.topic("journal"))
    settings = job.admin.describe_configs([journal])[journal].result()
    assert [settings[key].value for key in ("retention.ms", "cleanup.policy")] == ["-1", "delete"]


def test_transactional_inputs_drain_to_zero_lag_and_aborted_records_are_not_seen(job):
    job.define(labels={"wait": "1h"}).create()
    producer = Producer(job.client | {"transactional.id": job.name})
    producer.init_transactions(30)

    def transaction(records, end):
        producer.begin_transaction()
        job.send(records, producer=producer)
        end(30)

    transaction([row("kept", 0)], producer.commit_transaction)
    transaction([row("aborted", 0), label("kept", 0)], producer.abort_transaction)
    job.start()
    job.read("predictions", 1)

    def is_drained():
        return job.group_offsets() == {(side, 0): job.bounds(side)[1] for side in ("features", "labels")}

    eventually(is_drained, "zero lag")

    # A label that is not committed yet delays no prediction.
    producer.begin_transaction()
    job.send([label("kept", 0, False)], producer=producer)
    job.send([row("next", 0)])
    assert [prediction["id"] for prediction in job.read("predictions", 2)] == ["kept", "next"]
    producer.commit_transaction(30)
    assert job.read("examples", 1)[0]["label"] is False
    eventually(is_drained, "zero lag")


def test_four_workers_started_a_second_apart_over_existing_state_all_settle(job):
    job.define(labels={"wait": "1h"}, state={"snapshot_every": 100}).create(4)
    pairs = list(examples(1200))
    records = sorted(stream(pairs, delay=50), key=lambda record: record.time_ms)
    job.send(records[:800])
    first = job.start()
    job.read("predictions", sum(not record.is_label for record in records[:800]))
    first.stop()

    workers = []
    for start in range(800, 2400, 400):
        workers.append(job.start())
        job.send(records[start : start + 400])
        time.sleep(1)

    def shares():
        return sorted(worker.log.rpartition("Serving partitions ")[2][:3] for worker in workers)

    eventually(lambda: shares() == ["[0]", "[1]", "[2]", "[3]"], shares)
    assert_exactly_once(job, pairs)


def test_producers_that_stall_past_the_wait_and_then_race_lose_no_label(job):
    job.define(
        features={"time_field": "at"}, labels={"time_field": "at", "wait": "1s", "default": False}
    ).create()
    start = datetime(2013, 1, 1, tzinfo=UTC).timestamp()

    def rows(span):
        return [row(i, 0, {"a": i, "at": start + i / 10}) for i in span]

    def labels(span):
        return [label(i, 0, {"label": True, "at": start + i / 10 + 0.5}) for i in span]

    job.send(rows(range(10)) + labels(range(5)))
    job.start()
    job.read("predictions", 10)
    time.sleep(3)
    job.send(rows(range(10, 100)))
    job.read("predictions", 100)
    job.send(labels(range(5, 200)))
    time.sleep(0.5)
    job.send(rows(range(100, 200)))
    job.read("predictions", 200)

    # The last label's time is past the deadlines of all but the last six rows.
    assert {example["outcome"] for example in job.read("examples", 194)} == {"joined"}
    # Kafka deletes by timestamp, so times from 2013 must stay in the values.
    assert orjson.loads(job.messages("predictions")[0].value())["time"] == start * 1000
    for output in ("predictions", "examples", "journal"):
        assert min(message.timestamp()[1] for message in job.committed(output)) > an_hour_ago_ms()


def test_a_worker_that_restarts_while_labels_lag_gives_no_default(job):
    job.define(
        features={"time_field": "at"}, labels={"time_field": "at", "wait": "5s", "default": False}
    ).create()
    job.send([row(0, 0, {"at": 0})])
    worker = job.start()
    job.read("predictions", 1)
    worker.stop()

    worker = job.start().wait_for("Joining")
    worker.process.send_signal(signal.SIGSTOP)
    job.send([row(i, 0, {"at": 1000 * i}) for i in range(1, 50)])
    worker.process.send_signal(signal.SIGCONT)
    job.read("predictions", 50)
    job.send([label(i, 0, {"label": True, "at": 1000 * i + 500}) for i in range(50)])
    job.send([row("end", 0, {"at": 60_000}), label("end", 0, {"label": True, "at": 60_500})])
    assert {example["outcome"] for example in job.read("examples", 50)} == {"joined"}


def test_keys_are_rotated_as_the_manual_says(job):
    job.define(labels={"wait": "1h"}).create()
    for n, keys in enumerate(["old", "new,old", "new"]):
        worker = job.send([row(n, 0)]).start(env={"TAILRACE_STATE_KEYS": keys})
        job.read("predictions", n + 1)
        worker.stop()
        assert ("signing its state with the first key" in worker.log) == (n == 1)


def test_status_shows_each_partitions_owner_lag_and_waiting_rows(job):
    def status(*options):
        return CliRunner().invoke(app, ["status", str(job.path), *options], catch_exceptions=False).stdout

    job.define(labels={"wait": "1h"}).create(2).send([row(i, 0) for i in range(10)])
    worker = job.start()
    job.read("predictions", 10)
    assert {part["owner"].rpartition("-")[2] for part in orjson.loads(status("--json"))["partitions"]} == {
        str(worker.process.pid)
    }
    worker.stop()
    job.send([row(i, 0) for i in range(10, 13)])
    parts = orjson.loads(status("--json"))["partitions"]
    assert [sum(part[figure] for part in parts) for figure in ("waiting", "lag")] == [10, 3]
    assert [part["owner"] for part in parts] == [None, None]
    assert "model" in status()


def test_a_row_whose_owner_is_killed_before_its_deadline_gets_one_default_label(job):
    job.define(labels={"wait": "4s", "default": False, "silence": "off"}).create()
    owner = job.start().wait_for("Serving")
    job.send([row("quiet", 0)])
    job.read("predictions", 1)
    owner.kill()
    assert not job.committed("examples")
    job.start()
    (example,) = job.read("examples", 1)
    assert (example["id"], example["label"], example["outcome"]) == ("quiet", False, "defaulted")


def test_a_slow_model_with_a_long_queue_is_neither_evicted_nor_timed_out(job):
    job.define(
        models={"slow": {"use": "tests.models.Slow", "with": {"seconds": 0.05}}},
        kafka={"max.poll.interval.ms": 6_000},
        state={"transaction_timeout": "5s"},
    ).create()
    job.send([row(i, 0) for i in range(5000)])
    worker = job.start()
    # These take 12 seconds: twice the longest gap that the group allows between polls.
    eventually(lambda: len(job.messages("predictions")) >= 240, "predictions")
    worker.stop()
    keys = [int(message.key()) for message in job.committed("predictions")]
    assert keys == list(range(len(keys)))
    assert worker.log.count("Serving") == 1
    assert "WARNING" not in worker.log


def test_a_backlog_that_outgrows_the_buffers_is_merged_in_time_order(job):
    job.define(models={"last": "last_label"}, labels={"wait": "1h"}, outputs={"examples": False}).create()
    count, padding, base_ms = 150_000, "x" * 200, an_hour_ago_ms()
    job.send([row(i, 2 * i, {"a": 1, "padding": padding}) for i in range(count)], base_ms)
    job.send([label(i, 2 * i + 1, i % 3 == 0) for i in range(count)], base_ms)
    job.start()
    served = [prediction["prediction"] for prediction in job.read("predictions", count)]
    assert served[1:] == [i % 3 == 0 for i in range(count - 1)]


def test_a_snapshot_over_kafkas_record_limit_is_chunked_and_the_journal_trimmed(job):
    forest = {"use": "tests.models.Heavy", "with": {"megabytes": 10}}
    settings = {"models": {"heavy": forest}, "state": {"snapshot_every": 100}, "audit": {"horizon": "1ms"}}
    job.define(**settings).create()
    records, base_ms = stream(examples(500), delay=20), an_hour_ago_ms()

    def send_until(rows):
        job.send([record for record in records if 10 * (rows - 100) <= record.time_ms < 10 * rows], base_ms)
        return job.read("predictions", rows)

    worker = job.start()
    for rows in (100, 200, 300, 400):
        send_until(rows)
    eventually(lambda: job.bounds("journal")[0] > 0, "trimming")
    worker.stop()
    job.start()
    # The model answers with how many labels it has learned, which tells a restore from a fresh start.
    assert send_until(500)[-1]["probability"] >= 0.479


def test_a_model_that_cannot_be_pickled_any_more_raises_an_alert_and_is_replayed(job):
    job.define(models={"odd": "tests.models.Unpicklable"}, state={"snapshot_every": 50}).create()
    records, base_ms = stream(examples(200)), an_hour_ago_ms()
    job.send([record for record in records if record.time_ms < 1000], base_ms)
    worker = job.start()
    job.read("predictions", 100)
    eventually(lambda: job.messages("alerts"), "an alert")
    assert orjson.loads(job.messages("alerts")[0].value())["kind"] == "snapshot_failed"
    worker.stop()
    job.send([record for record in records if record.time_ms >= 1000], base_ms).start()
    assert job.read("predictions", 200)[-1]["probability"] == 0.199
