"""`feed` on a real broker."""

import random
import threading
import time

import orjson
import pytest
from typer.testing import CliRunner

from tailrace.cli import app
from tailrace.errors import ClusterError
from tailrace.kafka.embedded import embedded_broker
from tailrace.kafka.feed import prepare_topics, publish
from tailrace.kafka.settings import KafkaSettings
from tailrace.records.files.datafile import open_data_file
from tailrace.records.routing import partitions_of
from tailrace.topology import load_topology
from tests.datafiles import TIMED, backtest, table, write_csv
from tests.kafka.cluster import eventually
from tests.streams import topology


def feed(job, rows, *options, partitions=4):
    path = write_csv(job.folder / "data.csv", rows)
    ran = CliRunner().invoke(app, ["feed", str(job.path), str(path), *options], catch_exceptions=False)
    assert ran.exit_code == 0, ran.output
    job.partitions = partitions
    return path


def messages(job, suffix, count):
    eventually(lambda: len(job.messages(suffix)) >= count, f"{count} {suffix}")
    return job.messages(suffix)


def stamps(job, suffix, count):
    return {int(message.key()): message.timestamp()[1] for message in messages(job, suffix, count)}


def test_a_worker_over_what_was_fed_equals_the_backtest(job):
    rows = table(600)
    rows[7]["a"], rows[9]["label"], rows[11]["label"] = "seven", "", "maybe"
    began_ms = time.time() * 1000
    path = feed(job.define(**TIMED), rows, "--partitions", "3", partitions=3)
    job.start()
    _, expected = backtest(path, load_topology(job.path), partitions=3)

    assert sorted(job.read("predictions", 599), key=lambda made: int(made["id"])) == expected
    assert sorted(reject["reason"].split()[1] for reject in job.read("rejects", 2)) == ["'a'", "'label'"]
    # The file is from 2024: with its times as Kafka's, retention would delete it at once.
    assert min(stamps(job, "features", 600).values()) >= began_ms - 1
    for output in ("predictions", "examples", "journal"):
        assert min(message.timestamp()[1] for message in job.committed(output)) >= began_ms - 1


def test_keys_go_where_librdkafkas_murmur2_puts_them(job):
    rng = random.Random(1)
    ids = ["".join(rng.choices("09azé語", k=n % 13)) for n in range(300)]
    rows = [row | {"id": row_id} for row, row_id in zip(table(300), ids, strict=True)]
    job.define(features={"id_field": "id"}, kafka={"partitioner": "consistent"}).create(7, ["labels"])
    feed(job, rows, partitions=7)

    for suffix in ("features", "labels"):
        sent = messages(job, suffix, 300)
        assert [m.partition() for m in sent] == partitions_of([m.key() for m in sent], 7).tolist()


def test_with_no_time_field_rows_are_1_ms_apart_and_none_is_in_the_future(job):
    feed(job.define(), table(2_000), "--delay", "5")
    ended_ms = time.time() * 1000
    rows, labels = stamps(job, "features", 2_000), stamps(job, "labels", 2_000)

    assert rows == {i: rows[0] + i for i in range(2_000)}
    assert labels == {i: rows[0] + min(i + 5, 2_000) for i in range(2_000)}
    assert max(labels.values()) <= ended_ms
    assert orjson.loads(job.messages("features")[0].value()).keys() == {"a", "b"}


def test_under_a_rate_stamps_follow_the_clock_and_no_label_is_early(job):
    began_ms = time.time() * 1000
    feed(job.define(), table(20), "--rate", "100", "--delay", "3")
    ended_ms = time.time() * 1000
    rows, labels = stamps(job, "features", 20), stamps(job, "labels", 20)

    assert began_ms - 2 <= rows[0] <= rows[19] - 190 <= ended_ms - 190
    assert all(labels[i] > rows[i + 2] for i in range(18))


def test_topics_that_clash_are_refused(job):
    settings = load_topology(job.define().create(2, ["features"]).path)
    with pytest.raises(ClusterError, match="exists with 2 partitions, and --partitions asks for 3"):
        prepare_topics(settings, KafkaSettings(settings), 3)
    job.create(3, ["labels"])
    with pytest.raises(ClusterError, match=r"has 2 partitions and .* has 3"):
        prepare_topics(settings, KafkaSettings(settings))


def test_a_record_that_the_broker_refuses_fails_the_feed(job):
    job.define().create(1, config={"max.message.bytes": "50"})
    with pytest.raises(ClusterError, match=r"did not reach .*too large"):
        feed(job, table(3))


def test_a_paced_feed_on_the_embedded_broker_reports_and_stops(tmp_path):
    settings, stop, reported = topology(**TIMED), threading.Event(), []

    def on_progress(fed):
        reported.append(fed.rows)
        if fed.rows >= 10:
            stop.set()

    with (
        embedded_broker("t.features", "t.labels") as brokers,
        open_data_file(write_csv(tmp_path / "data.csv", table(5_000)), settings) as data,
    ):
        fed = publish(
            data, KafkaSettings(settings, brokers), rows_per_s=100, on_progress=on_progress, stop=stop
        )

    assert 10 <= fed.rows == reported[-1] < 5_000


def test_with_rekey_the_inputs_may_differ_in_their_partitions(job):
    job.define(rekey=True).create(2, ["features"]).create(3, ["labels"])
    chosen = load_topology(job.path)
    assert prepare_topics(chosen, KafkaSettings(chosen)) == 2


def test_one_partition_is_fed_through_inputs_that_differ(job):
    chosen = load_topology(job.define(partitions=None).create(2, ["features"]).create(3, ["labels"]).path)
    assert prepare_topics(chosen, KafkaSettings(chosen)) == 2


def test_new_inputs_get_a_multiple_of_the_jobs_partitions(job):
    chosen = load_topology(job.define(partitions=3).path)
    assert prepare_topics(chosen, KafkaSettings(chosen)) == 6
