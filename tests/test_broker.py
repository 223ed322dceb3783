"""The broker that the other tests stand on: it is real, shared, and never left behind."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests import broker
from tests.shared_broker import is_running

ROOT = Path(__file__).parents[1]


def test_a_reader_sees_committed_records_and_not_aborted_ones(kafka):
    topic = f"broker-{uuid.uuid4().hex}"
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        end(60)

    reader = Consumer({"bootstrap.servers": kafka, "group.id": topic, "isolation.level": "read_committed"})
    reader.assign([TopicPartition(topic, 0, 0)])
    assert reader.poll(60).value() == b"committed"
    reader.close()
