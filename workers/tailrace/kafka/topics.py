"""Checks the input topics, and creates and checks those that a topology owns."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from tailrace.errors import ClusterError
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.topology import Topology

TIMEOUT_S = 10
JOURNAL_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Kafka frees disk a whole file at a time, and its default of 1 GB would outlast any trimming.
_JOURNAL_FILES = {"segment.bytes": str(128 * 2**20)}


class Topics:
    def __init__(self, topology: Topology, settings: KafkaSettings) -> None:
        self._topology, self._brokers = topology, settings.brokers
        self._last_error = "no answer"
        self._admin = connect(AdminClient, settings.admin() | {"error_cb": self._note_error, "log_level": 0})

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def partition_counts(self, *topics: str) -> dict[str, int]:
        """For each of the topics that exists."""
        counts = {}
        for topic in topics:
            with self._explained(f"look up the topic {topic}"):
                found = self._admin.list_topics(topic, timeout=TIMEOUT_S).topics[topic]
                if found.error is None:
                    counts[topic] = len(found.partitions)
                elif found.error.code() not in (
                    KafkaError.UNKNOWN_TOPIC_OR_PART,
                    KafkaError.LEADER_NOT_AVAILABLE,
                ):
                    raise KafkaException(found.error)
        return counts

    def create(self, topic: str, partitions: int, settings: Mapping[str, str] | None = None) -> None:
        """Create a topic with the cluster's own replication, unless another worker just has."""
        with self._explained(f"create the topic {topic}"):
            new = NewTopic(topic, partitions, config=dict(settings or {}))
            try:
                self._admin.create_topics([new], request_timeout=3 * TIMEOUT_S)[topic].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
        deadline = time.monotonic() + TIMEOUT_S
        while not self.partition_counts(topic):
            if time.monotonic() > deadline:
                raise ClusterError(f"The topic {topic} was created, but the brokers do not list it yet.")
            time.sleep(0.05)

    def input_partitions(self) -> int:
        """The number of partitions, which both inputs must share."""
        features, labels = inputs = self._topology.features.topic, self._topology.labels.topic
        counts = self.partition_counts(*inputs)
        for topic in inputs:
            if topic not in counts:
                raise ClusterError(
                    f"The input topic {topic} does not exist on {self._brokers}. "
                    "Create it, or publish a file to it with `tailrace feed`."
                )
        if counts[features] != counts[labels]:
            raise ClusterError(
                f"{features} has {counts[features]} partitions and {labels} has {counts[labels]}, so a label "
                "would miss its row. Give both the same number and partitioner, or rekey one into a topic "
                "that matches the other."
            )
        return counts[features]

    def prepare(self) -> int:
        """Check the inputs, create what is missing of our own, and return the number of partitions."""
        topology, partitions = self._topology, self.input_partitions()
        journal, outputs = topology.journal_topic, list(topology.output_topics.values())
        existing = self.partition_counts(journal, *outputs)
        self.require_partitions(existing.get(journal, partitions), partitions)
        for topic in outputs:
            if existing.get(topic, partitions) < partitions:
                raise ClusterError(
                    f"The output topic {topic} has {existing[topic]} partitions and the inputs have "
                    f"{partitions}. Add partitions to it, or name another topic under outputs."
                )
        for topic in outputs:
            if topic not in existing:
                self.create(topic, partitions, {"cleanup.policy": "delete"})
        if journal in existing:
            self._check_journal_settings()
        else:
            self.create(journal, partitions, JOURNAL_SETTINGS | _JOURNAL_FILES)
        return partitions

    def require_partitions(self, journalled: int, partitions: int) -> None:
        if journalled != partitions:
            raise ClusterError(
                f"The inputs have {partitions} partitions and the journal has {journalled}, "
                "so keys have moved away from their waiting rows. Give the topology a new name: it then "
                "starts from the earliest records."
            )

    def _check_journal_settings(self) -> None:
        journal = self._topology.journal_topic
        with self._explained(f"read the settings of {journal}"):
            resource = ConfigResource(ResourceType.TOPIC, journal)
            actual = self._admin.describe_configs([resource], request_timeout=TIMEOUT_S)[resource].result()
        for key, needed in JOURNAL_SETTINGS.items():
            if key in actual and actual[key].value != needed:
                raise ClusterError(
                    f"{journal} has {key}={actual[key].value}, so Kafka could delete state that is still "
                    f"needed. Set {key}={needed} on it: the worker trims it by itself."
                )

    def input_ids(self) -> list[str]:
        """Kafka's own ids of the input topics. A topic that is deleted and made again gets a new one."""
        inputs = [self._topology.features.topic, self._topology.labels.topic]
        with self._explained("describe the input topics"):
            described = self._admin.describe_topics(TopicCollection(inputs), request_timeout=TIMEOUT_S)
            return [str(described[topic].result().topic_id) for topic in inputs]

    def trim_journal(self, partition: int, offset: int) -> None:
        """Delete what lies before the offset."""
        before = TopicPartition(self._topology.journal_topic, partition, offset)
        with self._explained(f"trim {before.topic}"):
            for done in self._admin.delete_records([before], request_timeout=TIMEOUT_S).values():
                done.result()

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
                self._admin.poll(0)
                raise Unreachable(f"Cannot reach Kafka at {self._brokers}: {self._last_error}.") from None
            raise ClusterError(f"Cannot {action}: {error.str()}.") from None


class Unreachable(ClusterError):
    """No broker answered in time. A running worker tries again; one that is starting stops."""
