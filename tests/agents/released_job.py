"""The topics of a job with 16 partitions, as release 0.3.0 left them on real Kafka. To write them again:

python -m tests.agents.released_job CHECKOUT_OF_THE_RELEASE HOST:PORT
"""

import lzma
import sys
import tempfile
from pathlib import Path

from confluent_kafka import TopicCollection

from tailrace.packing import pack, unpack
from tests.conftest import TEST_STATE_KEY
from tests.kafka.cluster import Job
from tests.streams import examples, label, row

PATH = Path(__file__).with_name("3.sixteen_partitions.xz")
PARTITIONS, ROWS, LABELLED = 16, 1_600, 800
SETTINGS = {"models": {"model": "linear"}, "labels": {"wait": "36500d"}}
PAIRS = list(examples(2 * ROWS))
TOPICS = ("features", "labels", "journal", "predictions", "examples")


def rows(start, end):
    return [row(i, 0, PAIRS[i][0]) for i in range(start, end)]


def labels(start, end):
    return [label(i, 0, PAIRS[i][1]) for i in range(start, end)]


def run_release(job, checkout):
    job.define(partitions=None, **SETTINGS).create(PARTITIONS).send(rows(0, ROWS) + labels(0, LABELLED))
    worker = job.start(env={"PYTHONPATH": f"{checkout}/workers", "TAILRACE_STATE_KEYS": TEST_STATE_KEY})
    job.read("predictions", ROWS)
    job.read("examples", LABELLED)
    worker.stop()


def write(job):
    inputs = [job.topic(suffix) for suffix in TOPICS[:2]]
    described = job.admin.describe_topics(TopicCollection(inputs))
    ids = {topic: str(described[topic].result().topic_id) for topic in inputs}
    records = {
        job.topic(suffix): [
            (m.partition(), m.key(), m.value(), m.timestamp()[1]) for m in job.committed(suffix)
        ]
        for suffix in TOPICS
    }
    PATH.write_bytes(lzma.compress(pack({"name": job.name, "ids": ids, "records": records})))


def put_into(memory_job):
    stored = unpack(lzma.decompress(PATH.read_bytes()))
    memory_job.name = stored["name"]
    cluster = memory_job.cluster
    for topic, records in stored["records"].items():
        cluster.create(topic, PARTITIONS)
        for n, *record in records:
            cluster.topics[topic][n].append(*record)
    cluster.ids |= stored["ids"]
    return memory_job


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        real = Job(sys.argv[2], Path(folder), forked=False)
        try:
            run_release(real, sys.argv[1])
            write(real)
        finally:
            real.close()
