"""Tells the Kafka errors that need a person from those that pass."""

from confluent_kafka import KafkaError

from tailrace.errors import ClusterError

_PERMANENT = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError._UNSUPPORTED_FEATURE,
}
# librdkafka goes on past records that it cannot unpack, and they would be lost.
_UNREADABLE = {KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED}


def raise_if_permanent(error: KafkaError, *, consumer: bool = False) -> None:
    """A producer that has failed for good can be replaced. The group's consumer cannot."""
    unusable = consumer and (error.fatal() or error.code() in {KafkaError._FATAL, *_UNREADABLE})
    if unusable or error.code() in _PERMANENT:
        raise ClusterError(f"Kafka: {error.str()} ({error.name()}).")
