"""Answers that a cluster gives only for a moment, too briefly to be caused on demand."""

import pytest
from confluent_kafka import KafkaError, TopicPartition

from tailrace.agents.worker.service import start_worker
from tailrace.errors import ClusterError
from tailrace.kafka import admin
from tailrace.kafka.failures import Unreachable
from tailrace.kafka.log import open_log
from tailrace.kafka.reader import KafkaReader
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.records.decode import Source
from tailrace.topology import parse_topology
from tests.kafka.cluster import eventually
from tests.streams import row


def test_an_input_that_is_no_longer_listed_counts_as_deleted_only_after_a_while(job, monkeypatch):
    topology = parse_topology(job.define().create().document)
    topics, labels = Topics(topology, KafkaSettings(topology)), job.topic("labels")
    assert topics.job_partitions() == 1
    job.admin.delete_topics([labels])[labels].result()
    eventually(
        lambda: job.admin.list_topics(labels).topics[labels].error == KafkaError.UNKNOWN_TOPIC_OR_PART,
        "the deletion",
    )
    with pytest.raises(Unreachable, match="no longer lists"):
        topics.job_partitions()
    monkeypatch.setattr(admin, "DELETED_AFTER_S", 0)
    with pytest.raises(ClusterError, match="labels does not exist"):
        topics.job_partitions()


def test_a_restore_outlasts_a_former_leader_that_gives_an_old_end(job, monkeypatch):
    topology = parse_topology(job.define(labels={"wait": "1h"}).create().document)

    def serve(predictions):
        worker = start_worker(topology)
        worker.group.subscribe(worker.topics)

        def step():
            batch = worker.group.poll()
            if worker.group.assignment:
                worker.handle(batch)
            return len(job.messages("predictions")) == predictions

        job.send([row(predictions, 0)])
        eventually(step, "a prediction")
        worker.leave()

    serve(1)
    stale, bounds, ends = {job.topic("journal"), job.topic("features")}, KafkaReader.bounds, KafkaReader.ends

    def old_once(reader, source):
        if source.topic in stale:
            stale.remove(source.topic)
            return 0, 0
        return bounds(reader, source)

    def old_ends_once(reader, sources):
        return {own: min(end, old_once(reader, own)[1]) for own, end in ends(reader, sources).items()}

    monkeypatch.setattr(KafkaReader, "bounds", old_once)
    monkeypatch.setattr(KafkaReader, "ends", old_ends_once)
    serve(2)
    assert not stale


def test_records_that_the_client_delivers_again_are_passed_over(job):
    job.define().create().send([row(i, 0) for i in range(10)])
    group, source = open_log(parse_topology(job.document)).group, Source(job.topic("features"), 0)
    offsets = []

    def has_read(count):
        for raw in group.poll().records.get(source, ()):
            offsets.extend(raw.offsets.tolist())
        return len(offsets) >= count

    group.read_from({source: 0})
    eventually(lambda: has_read(10), "the first records")
    group._consumer.seek(TopicPartition(*source, 7))
    job.send([row(i, 0) for i in range(10, 15)])
    eventually(lambda: has_read(15), "the later records")
    group.leave()
    assert offsets == list(range(15))
