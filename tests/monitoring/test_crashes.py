"""What a crash tells an operator."""

import pytest
from confluent_kafka import KafkaError, KafkaException

from tailrace.kafka.secrets import remember_secrets
from tailrace.monitoring.crashes import Crash, described, hiding_values


def test_kafkas_reason_is_kept_without_the_password():
    remember_secrets({"sasl.password": "open-sesame"})
    with pytest.raises(Crash) as caught, hiding_values():
        raise KafkaException(KafkaError(KafkaError.INVALID_RECORD, "refused for open-sesame"))
    told = described(caught.value)
    assert "INVALID_RECORD" in told and "refused for [secret]" in told and __file__ in told
