"""What stops a worker, with one message that names the cause and the way out."""

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions

from tailrace import clock
from tailrace.errors import ClusterError, ConfigError
from tailrace.kafka import admin, topics
from tailrace.kafka.failures import is_permanent, passing_reason, patiently
from tailrace.kafka.log import open_log
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.kafka.transactions import Transactions, Writes
from tailrace.preflight.run import preflight
from tailrace.records.decode import Source
from tailrace.records.encode import Encoded
from tailrace.topology import load_topology, parse_topology
from tests.broker import available_port
from tests.kafka.cluster import eventually
from tests.kafka.older_broker import TXN_OFFSET_COMMIT, older_broker
from tests.memory_log import Clock
from tests.streams import label, row, topology


def prepare(job):
    defined = parse_topology(job.document)
    return topics.Topics(defined, KafkaSettings(defined)).prepare()


@pytest.fixture
def stopped(job):
    """A job that has predicted two rows and learned one."""
    job.define(labels={"wait": "1h"}).create().send([row(1, 0), row(2, 0), label(1, 0)])
    worker = job.start()
    job.read("examples", 1)
    job.read("predictions", 2)
    worker.stop()
    return job


def test_inputs_that_are_missing_or_differ_in_partitions(job):
    job.define().create(4, ["features"])
    with pytest.raises(ClusterError, match=rf"{job.name}\.labels does not exist.*tailrace feed"):
        prepare(job)
    job.create(3, ["labels"])
    with pytest.raises(ClusterError, match=r"features has 4 partitions and \S+labels has 3.*rekey"):
        prepare(job)


def test_a_journal_that_kafka_would_delete_from(job):
    job.define().create(1, ["features", "labels", "journal"], {"retention.ms": "604800000"})
    with pytest.raises(ClusterError, match=r"Set retention\.ms=-1"):
        prepare(job)


def test_an_output_with_too_few_partitions(job):
    job.define().create(2).create(1, ["predictions"])
    with pytest.raises(ClusterError, match="predictions has 1 partitions and needs 2"):
        prepare(job)


def test_a_partition_added_while_running_and_then_to_both_inputs(job):
    worker = job.define().create(2).send([row(i, 0) for i in range(10)]).start()
    job.read("predictions", 10)
    job.admin.create_partitions([NewPartitions(job.topic("features"), 3)])[job.topic("features")].result()
    assert "has 3 partitions and" in worker.refusal()
    assert "labels has 2" in worker.refusal()

    job.admin.create_partitions([NewPartitions(job.topic("labels"), 3)])[job.topic("labels")].result()
    eventually(lambda: len(job.admin.list_topics().topics[job.topic("labels")].partitions) == 3, "metadata")
    assert "grown from 2 partitions to 3, so keys have moved" in job.start().refusal()


def test_a_moved_group_offset_and_the_way_back(stopped):
    moved = ConsumerGroupTopicPartitions(stopped.name, [TopicPartition(stopped.topic("features"), 0, 0)])
    stopped.admin.alter_consumer_group_offsets([moved])[stopped.name].result()
    message = stopped.start().refusal()
    assert "were moved" in message
    assert "features partition 0 at 2 (the group has 0)" in message

    stopped.admin.delete_consumer_groups([stopped.name])[stopped.name].result()
    stopped.send([label(2, 0)]).start()
    stopped.read("examples", 2)
    stopped.read("predictions", 2)


def test_an_input_that_was_made_again(stopped):
    topic = stopped.topic("labels")
    stopped.admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in stopped.admin.list_topics().topics, "the deletion")
    stopped.create(1, ["labels"])
    assert "deleted and made again" in stopped.start().refusal()

    worker = stopped.send([label(1, 0), label(2, 0)]).start("--accept-new-inputs")
    assert [example["id"] for example in stopped.read("examples", 2)] == ["1", "2"]
    worker.stop()


def test_a_record_that_the_broker_will_never_take(job, monkeypatch):
    """Kafka refuses one that is stamped over an hour ahead, as by a worker whose clock is wrong."""

    def produce(_, producer, topic, partition, records):
        producer.produce(topic, b"", partition=partition, timestamp=clock.now_ms() + 86_400_000)

    monkeypatch.setattr(Transactions, "_produce", produce)
    prepare(job.define().create())
    kafka = open_log(parse_topology(job.document))
    records = [(job.topic("predictions"), Encoded([None], [b""]))]
    writes = Writes(0, 1, {Source(job.topic("features"), 0): 0}, records)
    for _ in range(5):  # The refusal reaches the producer before, during or after its next call.
        with pytest.raises(KafkaException) as failure:
            kafka.commit([writes], kafka.reader.generation)
        with pytest.raises(ClusterError, match=r"INVALID_TIMESTAMP\). Check this machine's clock"):
            passing_reason(failure.value)


def test_a_request_that_the_broker_lacks_is_believed_once_it_has_lasted(monkeypatch):
    monkeypatch.setattr(clock, "time", Clock())
    began_s = clock.monotonic()

    def attempt():
        raise KafkaException(KafkaError(KafkaError._UNSUPPORTED_FEATURE, "no such request"))

    with pytest.raises(ClusterError, match="lacks a request"):
        patiently(attempt)
    assert 30 <= clock.monotonic() - began_s < 35
    clock.sleep(60)
    assert not is_permanent(KafkaError(KafkaError._UNSUPPORTED_FEATURE, "no such request"))


def test_a_broker_that_cannot_fence(job):
    job.define().create()
    with older_broker(job.brokers, {TXN_OFFSET_COMMIT: 2}) as address:
        job.define({"bootstrap.servers": address})
        message = job.start().refusal()
        found = next(f for f in preflight(load_topology(job.path), None, print) if f.status != "pass")
    assert "TxnOffsetCommit only up to version 2" in message
    assert (found.status, found.check) == ("fail", "brokers")
    assert found.message in message
    assert job.topic("journal") not in job.admin.list_topics().topics


def test_a_broker_that_is_not_there(monkeypatch):
    monkeypatch.setattr(admin, "TIMEOUT_S", 1)
    address = f"127.0.0.1:{available_port()}"
    with pytest.raises(ClusterError, match=f"Cannot reach Kafka at {address}: .*refused"):
        topics.Topics(topology(), KafkaSettings(topology(), address)).prepare()


@pytest.mark.parametrize(
    ("kafka", "words"),
    [
        ({"isolation.level": "read_uncommitted"}, "kafka.isolation.level: cannot be set"),
        ({"partition.assignment.strategy": "roundrobin"}, "cannot be set"),
        ({"enable.auto.commit": True}, "cannot be set"),
        ({"transactional.id": "mine"}, "cannot be set"),
        ({"sasl.password": "${TAILRACE_NOT_SET}"}, "TAILRACE_NOT_SET is not set"),
        ({"bootstrap.server": "x"}, 'No such configuration property: "bootstrap.server"'),
    ],
)
def test_kafka_settings_that_cannot_work(kafka, words):
    with pytest.raises(ConfigError, match=words):
        connect(admin.AdminClient, KafkaSettings(topology(kafka=kafka), "127.0.0.1:1").admin())


def test_secrets_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "s3 \\1")
    settings = KafkaSettings(topology(kafka={"sasl.password": "a${SECRET}b"}), "127.0.0.1:1")
    assert settings.group_member()["sasl.password"] == "as3 \\1b"


@pytest.mark.parametrize(
    ("brokers", "loopback"),
    [
        ("localhost:9092", True),
        ("127.0.0.1:1, [::1]:2,PLAINTEXT://127.0.0.2:3", True),
        ("127.0.0.1:1,kafka.example:9092", False),
        ("localhost.example:9092", False),
    ],
)
def test_only_brokers_on_this_machine_count_as_loopback(brokers, loopback):
    assert KafkaSettings(topology(), brokers).is_loopback is loopback
