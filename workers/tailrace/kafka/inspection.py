"""What the cluster says of its topics and of our rights. Nothing here changes a topic or a group."""

import uuid
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, Producer, TopicCollection
from confluent_kafka.admin import NewTopic

from tailrace.errors import ClusterError
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.kafka.topics import TIMEOUT_S, Topics
from tailrace.kafka.transactions import START_S

Rights = frozenset[str] | None
"""Operations as Kafka names them, such as READ. None where the broker does not tell."""


class Described(NamedTuple):
    rights: Rights
    replicas: int
    in_sync: int
    """This and the last are the fewest of any partition."""


class Inspector(Topics):
    def describe(self, topic: str) -> Described:
        with self._explained(f"describe the topic {topic}"):
            found = self._admin.describe_topics(
                TopicCollection([topic]), include_authorized_operations=True, request_timeout=TIMEOUT_S
            )[topic].result()
        return Described(
            _rights(found),
            min(len(part.replicas) for part in found.partitions),
            min(len(part.isr) if part.leader else 0 for part in found.partitions),
        )

    def settings_of(self, topic: str) -> dict[str, str]:
        return self._settings_of(topic)

    def group_rights(self, group: str) -> Rights:
        with self._explained(f"describe the group {group}"):
            asked = self._admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=TIMEOUT_S
            )
            return _rights(asked[group].result())

    def try_creating(self, topic: str, partitions: int) -> None:
        """The broker checks the request, with our rights and its own policy, and makes nothing."""
        with self._explained(f"create the topic {topic}"):
            new = [NewTopic(topic, partitions)]
            self._admin.create_topics(new, validate_only=True, request_timeout=TIMEOUT_S)[topic].result()


def try_transactions(settings: KafkaSettings, name: str) -> None:
    """Register a transactional id as a worker does, and write nothing with it.

    Registering an id fences whoever else has it, so this one is new. The broker forgets it by itself.
    """
    identity = {"transactional.id": f"{name}-check-{uuid.uuid4()}", "log_level": 0}
    try:
        connect(Producer, settings.transactional_producer() | identity).init_transactions(START_S)
    except KafkaException as failure:
        raise ClusterError(f"Cannot start a transactional producer: {failure.args[0].str()}.") from None


def _rights(described: Any) -> Rights:
    operations = described.authorized_operations
    return None if operations is None else frozenset(operation.name for operation in operations)
