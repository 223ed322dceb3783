"""Inputs that are partitioned apart, on real Kafka: named without `rekey`, and joined with it."""

import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import closing

import orjson
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions
from river import linear_model, preprocessing

from tailrace.agents.admin.operator import routed_lags
from tailrace.agents.admin.switch import Switch
from tailrace.errors import StateError
from tailrace.kafka.log import open_log
from tailrace.topology import parse_topology
from tests.kafka.cluster import eventually
from tests.kafka.oracle import assert_exactly_once
from tests.kafka.test_audit import audit
from tests.streams import examples, label, row, stream

QUICK = {"session.timeout.ms": 3_000, "topic.metadata.refresh.interval.ms": 500}
DAY_MS = 86_400_000


class Producers:
    """Rows come as from Java, and labels from librdkafka with its own default."""

    def __init__(self, job, counts, labels_by="consistent_random", config=None):
        self.job = job
        job.create(counts[0], ["features"], config).create(counts[1], ["labels"], config)
        job.partitions = max(counts)
        self._producers = [
            Producer(
                job.client
                | {"partitioner": name, "linger.ms": 1, "message.max.bytes": 2**23}
                | {"enable.idempotence": True}
            )
            for name in ("murmur2_random", labels_by)
        ]

    def send(self, records, base_ms=None, **where):
        """Return the partition and offset of each record."""
        places = {}
        for record in records:
            self._producers[record.is_label].produce(
                self.job.topic("labels" if record.is_label else "features"),
                record.value,
                record.key,
                timestamp=0 if base_ms is None else base_ms + record.time_ms,
                on_delivery=lambda _, sent, r=record: places.update({r: (sent.partition(), sent.offset())}),
                **where,
            )
        assert [producer.flush(30) for producer in self._producers] == [0, 0]
        return places


def now_ms():
    return time.time_ns() // 10**6


def lags(job):
    kafka = open_log(parse_topology(job.document))
    with closing(kafka.reader):
        return routed_lags(kafka)


def test_java_against_librdkafka_stops_before_anything_is_published_and_rekey_joins_every_pair(job):
    job.define(labels={"wait": "1s", "default": False})
    pairs = list(examples(600))
    Producers(job, (6, 6)).send([*stream(pairs, delay=5), row(600, 9_000)], now_ms() - DAY_MS)
    message = job.start().refusal()
    assert "features is partitioned by murmur2" in message
    assert "labels by CRC32" in message
    assert "`rekey: true`" in message
    assert job.committed("predictions") == []

    job.define(labels={"wait": "1s"}, rekey=True)
    worker = job.spawn(
        ["-m", "faust", "-A", "tailrace.agents", "worker"], {"TAILRACE_TOPOLOGY": str(job.path)}
    )
    assert {int(example["id"]) for example in job.read("examples", 600)} == set(range(600))
    worker.stop()


def test_a_mismatch_stops_a_running_worker_and_the_switch_to_rekey_keeps_its_state(job, monkeypatch):
    settings = {"labels": {"wait": "1h", "default": False, "silence": "off"}}
    settings |= {"models": {"model": "tests.models.Counting"}}
    producers, base_ms, hour_ms = Producers(job.define(**settings), (3, 3)), now_ms() - DAY_MS, 3_600_000
    worker = job.start().wait_for("Serving")
    # Rows that lie where librdkafka puts them, so that rekeying moves most of their ids.
    job.send([make(i, 0) for i in range(90) for make in (row, label)], base_ms)
    job.send([make(i, 2 * hour_ms) for i in range(100, 130) for make in (row, label)], base_ms)
    job.send([row(i, 2 * hour_ms) for i in range(130, 160)], base_ms)
    job.read("examples", 90)
    producers.send([row(i, 2 * hour_ms) for i in range(200, 500)], base_ms)
    job.read("predictions", 450)
    producers.send([label(i, 2 * hour_ms + 1) for i in range(130, 500)], base_ms)
    assert "`tailrace rekey`" in worker.refusal()
    producers.send([make(i, 4 * hour_ms) for i in range(500, 560) for make in (row, label)], base_ms)
    producers.send([make(i, 6 * hour_ms) for i in range(600, 660) for make in (row, label)], base_ms)

    job.define(**settings, rekey=True)
    whole, said = Switch.snapshot, []
    with monkeypatch.context() as crashing, Switch.opened(parse_topology(job.document), None) as switch:
        crashing.setattr(Switch, "snapshot", lambda self, n, state: 1 / 0 if n else whole(self, n, state))
        with pytest.raises(ZeroDivisionError):
            switch.to_rekey(said.append)
        with pytest.raises(StateError, match="run `tailrace rekey`"):
            switch.restored(1)
    for _ in range(2):
        with Switch.opened(parse_topology(job.document), None) as switch:
            switch.to_rekey(said.append)
    assert ["already" in words for words in said] == [False, True]

    worker = job.start()
    made = job.read("predictions", 570)
    assert len({one["id"] for one in made}) == 570
    assert all(one["probability"] > 0 for one in made if 500 <= int(one["id"]) < 560)
    learned = job.read("examples", 150)
    assert {(int(one["id"]), one["label"]) for one in learned} == {
        (i, True) for i in (*range(90), *range(500, 560))
    }
    worker.stop()
    assert audit(job, 1).differences == 0


def in_time_order(pairs, homes, wait_rows, delays):
    """River alone, a model for each partition. Every row is learned at its deadline."""
    models, waiting, expected = {}, {}, {}
    for i, (x, _) in enumerate(pairs):
        model = models.setdefault(
            homes[i], preprocessing.StandardScaler() | linear_model.LogisticRegression()
        )
        own = waiting.setdefault(homes[i], [])
        while own and own[0] + wait_rows < i:
            j = own.pop(0)
            model.learn_one(pairs[j][0], pairs[j][1] and delays[j] <= wait_rows)
        expected[str(i)] = model.predict_proba_one(x)[True]
        own.append(i)
    return expected


def test_a_backlog_routed_by_several_workers_gives_what_river_gives_in_time_order(job):
    job.define(labels={"wait": "500ms", "default": False, "silence": "off"}, rekey=True, kafka=QUICK)
    producers, rng, pairs = Producers(job, (4, 3)), random.Random(1), list(examples(1_200))
    delays = [rng.randrange(1, 60) for _ in pairs]
    rows = [row(i, 10 * i, x) for i, (x, _) in enumerate(pairs)]
    labels = [label(i, 10 * (i + delays[i])) for i, (_, y) in enumerate(pairs) if y]
    base_ms = now_ms() - 3 * DAY_MS
    # librdkafka's own murmur2 puts each row where its id must be routed.
    places = producers.send(rows, base_ms)
    producers.send(sorted(labels, key=lambda record: record.time_ms), base_ms)
    assert sum(lags(job)) == pytest.approx(len(rows) + len(labels), abs=4)

    hold = job.folder / "hold"
    hold.touch()
    workers = [job.start(module="tests.kafka.slow_rekeyer", env={"HOLD": str(hold)}) for _ in range(2)]
    for worker in workers:
        eventually(lambda w=worker: "holding" in w.log and "Serving" in w.log, lambda w=worker: w.log)
    time.sleep(3)  # Longer than the grace, with one label partition not routed at all.
    assert job.committed("predictions") == []
    assert sum(lags(job)) > len(rows)
    hold.unlink()

    homes = [places[record][0] for record in rows]
    predictions = job.read("predictions", len(pairs))
    assert {p["id"]: p["probability"] for p in predictions} == in_time_order(pairs, homes, 50, delays)
    assert all(p["time"] == base_ms + 10 * int(p["id"]) for p in predictions)
    assert all(m.partition() == homes[int(m.key())] for m in job.messages("predictions"))
    routed = job.committed("routed-features")
    assert min(m.timestamp()[1] for m in routed) > base_ms + 2 * DAY_MS
    eventually(lambda: lags(job) == [0] * 4, lambda: f"no lag: {lags(job)}")
    for worker in workers:
        worker.stop()


def test_workers_that_are_killed_and_frozen_mid_stream_lose_and_repeat_nothing(job):
    job.define(labels={"wait": "1h"}, rekey=True, kafka=QUICK, state={"transaction_timeout": "3s"})
    producers, pairs, stop = Producers(job, (3, 2)), [], threading.Event()

    def send():
        source = examples(100_000)
        while not stop.wait(0.1):
            numbers = range(len(pairs), len(pairs) + 10)
            pairs.extend(itertools.islice(source, 10))
            late = [label(i - 50, 0, pairs[i - 50][1]) for i in numbers if i >= 50]
            producers.send([row(i, 0, pairs[i][0]) for i in numbers] + late)

    def start():
        return job.start(module="tests.kafka.slow_rekeyer", env={"FAULTS": str(job.folder)})

    def goes_on():
        seen = len(job.messages("examples"))
        eventually(lambda: len(job.messages("examples")) > seen + 40, lambda: job.workers[-1].log)

    workers, traffic = [start(), start()], threading.Thread(target=send)
    traffic.start()
    try:
        for fault in ("offsets_sent.SIGKILL", "committed.SIGKILL", "produced.SIGSTOP"):
            eventually(lambda: all("Routing" in worker.log for worker in workers), "both rekeyers")
            goes_on()
            (job.folder / fault).touch()
            words = "fault: {1} at {0}".format(*fault.split("."))
            (struck,) = eventually(lambda w=words: [worker for worker in workers if w in worker.log], fault)
            if fault.endswith("SIGKILL"):
                workers[workers.index(struck)] = start()
            else:
                time.sleep(1)
                goes_on()
                os.kill(struck.process.pid, signal.SIGCONT)
        goes_on()
    finally:
        stop.set()
        traffic.join()
    producers.send([label(i, 0, pairs[i][1]) for i in range(len(pairs) - 50, len(pairs))])
    assert_exactly_once(job, pairs)
    assert all(worker.process.poll() is None for worker in workers)
    eventually(lambda: job.bounds("routed-features")[0] > 0, "the trimming", seconds=30)


def test_odd_records_end_once_rejects_name_their_origin_and_added_partitions_are_read(job):
    job.define(features={"id_field": "id"}, labels={"wait": "1h"}, rekey=True, kafka=QUICK)
    producers = Producers(job, (3, 2), config={"max.message.bytes": str(2**23)})
    worker = job.start().wait_for("Serving")
    large = {"id": "large", "a": 1, "note": os.urandom(400_000).hex()}
    good = [row("shop", 0, {"id": f"r{i}", "a": i}) for i in range(8)] + [row(None, 0, large)]
    bad = [row("shop", 0, b"\xff{"), row("shop", 0, {"a": 1}), row("shop", 0, {"id": "x", "a": [1]})]
    bad += [label(None, 0, True), label("r0", 0, "maybe"), row("shop", 0, b" " * 3_000_000)]
    places = producers.send([*good, *bad, row("shop", 0, None)], partition=1)

    assert len(job.read("predictions", 9)) == 9
    assert sorted(m.key() or b"" for m in job.messages("predictions")) == [b""] + [b"shop"] * 8
    assert {(r["topic"], r["partition"], r["offset"]) for r in job.read("rejects", len(bad))} == {
        (job.topic("labels" if record.is_label else "features"), *places[record]) for record in bad
    }

    job.admin.create_partitions([NewPartitions(job.topic("labels"), 5)])[job.topic("labels")].result()
    labels, added = job.topic("labels"), Producer(job.client | {"transactional.id": job.name})
    added.init_transactions(30)
    eventually(lambda: len(added.list_topics(labels).topics[labels].partitions) == 5, "the new partitions")
    for end, sent in (
        (added.commit_transaction, {b"r1": None, b"r2": b"true", b"large": b"true"}),
        (added.abort_transaction, {b"r3": b"true"}),
    ):
        added.begin_transaction()
        for key, value in sent.items():
            added.produce(labels, value, key, 4)
        assert added.flush(30) == 0
        end(30)
    assert {example["id"] for example in job.read("examples", 2)} == {"r2", "large"}
    eventually(lambda: lags(job) == [0] * 3, "no lag behind an aborted transaction")
    worker.stop()
    expected = {"joined": 2, "cancelled": 1, "waiting": 6, "matched": 3, "skipped": 1, "rejected": len(bad)}

    def counts():
        latest = {m.key(): Counter(orjson.loads(m.value())["counts"]) for m in job.messages("status")}
        return sum(latest.values(), Counter())

    eventually(lambda: counts() == expected, counts)
