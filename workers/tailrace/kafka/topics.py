"""Checks the input topics, and creates and checks those that a topology owns."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from tailrace.errors import ClusterError
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.topology import Topology

TIMEOUT_S = 10
JOURNAL_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Kafka frees disk a whole file at a time, and its default of 1 GB would outlast any trimming.
_JOURNAL_FILES = {"segment.bytes": str(128 * 2**20)}
_OUTPUT = {"cleanup.policy": "delete"}
_LATEST_ONLY = {"cleanup.policy": "compact", "segment.bytes": str(16 * 2**20)}
_TRIMMED = ("journal", "routed-features", "routed-labels")
_SETTINGS = dict.fromkeys(_TRIMMED, JOURNAL_SETTINGS | _JOURNAL_FILES) | dict.fromkeys(
    ("status", "trainer"), _LATEST_ONLY
)
_UNPARTITIONED = ("requests", "trainer")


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

    def create(self, topics: Mapping[str, tuple[int, Mapping[str, str]]]) -> None:
        """Each with its partitions and settings, at the cluster's own replication, unless it exists."""
        new = [NewTopic(topic, count, config=dict(settings)) for topic, (count, settings) in topics.items()]
        created = self._admin.create_topics(new, request_timeout=3 * TIMEOUT_S) if new else {}
        for topic, done in created.items():
            with self._explained(f"create the topic {topic}"):
                try:
                    done.result()
                except KafkaException as error:
                    if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                        raise
        deadline = time.monotonic() + TIMEOUT_S
        while missing := topics.keys() - self.partition_counts(*topics).keys():
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The topic {min(missing)} was created, but the brokers do not list it yet."
                )
            time.sleep(0.05)

    def input_counts(self) -> tuple[int, int]:
        """How many partitions the features and the labels have."""
        features, labels = inputs = self._topology.features.topic, self._topology.labels.topic
        counts = self.partition_counts(*inputs)
        for topic in inputs:
            if topic not in counts:
                raise ClusterError(
                    f"The input topic {topic} does not exist on {self._brokers}. "
                    "Create it, or publish a file to it with `tailrace feed`."
                )
        return counts[features], counts[labels]

    def input_partitions(self) -> int:
        """How many partitions the learner reads. With `rekey`, that is settled by the first start."""
        topology, (features, labels) = self._topology, self.input_counts()
        if topology.rekey:
            journal = topology.journal_topic
            return self.partition_counts(journal).get(journal, max(features, labels))
        if features != labels:
            raise ClusterError(
                f"{topology.features.topic} has {features} partitions and {topology.labels.topic} has "
                f"{labels}, so a label would miss its row. Set `rekey: true`, which routes both by id, or "
                "give both the same number and partitioner."
            )
        return features

    def prepare(self) -> int:
        """Check the inputs, create what is missing of our own, and return the number of partitions."""
        topology, partitions = self._topology, self.input_partitions()
        self.create(self.missing(partitions))
        if topology.retrain:
            self._retain(topology.output_topics["examples"], topology.retrain.window_ms)
        return partitions

    def missing(self, partitions: int) -> dict[str, tuple[int, Mapping[str, str]]]:
        """Check those of our own topics that exist, and say how to create the rest. It changes nothing."""
        topology = self._topology
        existing = self.partition_counts(*topology.own_topics.values())
        self.require_partitions(existing.get(topology.journal_topic, partitions), partitions)
        counts = {role: 1 if role in _UNPARTITIONED else partitions for role in topology.own_topics}
        for role, topic in topology.own_topics.items():
            if existing.get(topic, partitions) < counts[role]:
                raise ClusterError(
                    f"The topic {topic} has {existing[topic]} partitions and the inputs have {partitions}. "
                    "Add partitions to it."
                )
        missing = {role: topic for role, topic in topology.own_topics.items() if topic not in existing}
        for role, topic in topology.own_topics.items():
            if role in _TRIMMED and topic in existing:
                self._require_unlimited_retention(topic)
        return {topic: (counts[role], _SETTINGS.get(role, _OUTPUT)) for role, topic in missing.items()}

    def require_partitions(self, journalled: int, partitions: int) -> None:
        if journalled != partitions:
            raise ClusterError(
                f"The inputs have {partitions} partitions and the journal has {journalled}, "
                "so keys have moved away from their waiting rows. Give the topology a new name: it then "
                "starts from the earliest records."
            )

    def _require_unlimited_retention(self, topic: str) -> None:
        actual = self._settings_of(topic)
        for key, needed in JOURNAL_SETTINGS.items():
            if key in actual and actual[key] != needed:
                raise ClusterError(
                    f"{topic} has {key}={actual[key]}, so Kafka could delete state that is still "
                    f"needed. Set {key}={needed} on it: the worker trims it by itself."
                )

    def _settings_of(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._explained(f"read the settings of {topic}"):
            found = self._admin.describe_configs([resource], request_timeout=TIMEOUT_S)[resource].result()
        return {key: entry.value for key, entry in found.items()}

    def _retain(self, topic: str, span_ms: int) -> None:
        """Lengthen a topic's retention to the span, if it is shorter."""
        if 0 <= int(self._settings_of(topic).get("retention.ms", -1)) < span_ms:
            longer = ConfigEntry("retention.ms", str(span_ms), incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[longer])
            with self._explained(f"lengthen the retention of {topic} to retrain.window"):
                self._admin.incremental_alter_configs([resource], request_timeout=TIMEOUT_S)[
                    resource
                ].result()

    def owners(self, group: str) -> dict[int, str]:
        """Who holds each partition number in a consumer group."""
        with self._explained(f"describe the group {group}"):
            members = (
                self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT_S)[group]
                .result()
                .members
            )
        return {
            part.partition: member.client_id
            for member in members
            for part in member.assignment.topic_partitions
        }

    def input_ids(self) -> list[str]:
        """Kafka's own ids of the input topics. A topic that is deleted and made again gets a new one."""
        topology = self._topology
        inputs = list(
            dict.fromkeys([topology.features.topic, topology.labels.topic, *topology.joined_topics])
        )
        with self._explained("describe the input topics"):
            described = self._admin.describe_topics(TopicCollection(inputs), request_timeout=TIMEOUT_S)
            return [str(described[topic].result().topic_id) for topic in inputs]

    def trim_journal(self, partition: int, offset: int) -> None:
        self.trim(self._topology.journal_topic, partition, offset)

    def trim(self, topic: str, partition: int, offset: int) -> None:
        """Delete what lies before the offset."""
        before = TopicPartition(topic, partition, offset)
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
