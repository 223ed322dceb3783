"""Mistakes in `kafka.oauth_cb` are named. tests/on_cluster logs in with one."""

import time

import pytest
from confluent_kafka import KafkaError, KafkaException

from tailrace.errors import ConfigError
from tailrace.kafka import tokens
from tailrace.kafka.failures import Unreachable
from tailrace.kafka.settings import connect

TOKEN = "token-5c1e77"
SETTINGS = {
    "security.protocol": "SASL_SSL",
    "sasl.mechanism": "OAUTHBEARER",
    "oauth_cb": f"{__name__}.source",
}
answers = []


def source(config):
    if isinstance(answer := answers.pop(), Exception):
        raise answer
    return answer


def client(settings, logger):
    """As confluent-kafka's, without the 10 seconds for which they wait for a first token."""
    try:
        return settings["oauth_cb"](None)
    except RuntimeError:
        raise KafkaException(KafkaError(KafkaError.SASL_AUTHENTICATION_FAILED)) from None


@pytest.fixture(autouse=True)
def new_sources():
    tokens._shared.cache_clear()


@pytest.mark.parametrize(
    ("settings", "answer", "words"),
    [
        ({"oauth_cb": "no_such_module.token"}, None, "cannot import no_such_module.token"),
        ({"oauth_cb": f"{__name__}.SETTINGS"}, None, "is not a function"),
        ({"sasl.mechanism": "PLAIN"}, None, "needs sasl.mechanism: OAUTHBEARER"),
        ({"security.protocol": "SSL"}, None, "SASL_SSL"),
        ({"sasl.oauthbearer.method": "oidc"}, None, "Remove one"),
        ({}, TOKEN, "should return the token, and its expiry"),
        ({}, (TOKEN, time.time() * 1000), "in milliseconds"),
        ({}, LookupError("no credentials"), "gave no token: LookupError: no credentials"),
    ],
)
def test_a_mistake_is_named_and_the_token_is_not(settings, answer, words):
    answers[:] = [answer]
    with pytest.raises(ConfigError, match=words) as raised:
        connect(client, SETTINGS | settings)
    assert TOKEN not in str(raised.value)


def test_a_source_that_has_worked_is_waited_for_like_an_outage():
    answers[:] = [(TOKEN, 2e9), OSError("away"), (TOKEN, 2e9)]
    connect(client, SETTINGS)
    with pytest.raises(Unreachable, match="away"):
        connect(client, SETTINGS)
    assert connect(client, SETTINGS) == (TOKEN, 2e9)
