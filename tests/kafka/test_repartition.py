"""More partitions, on real Kafka: every waiting row still meets its label, and the models stay warm."""

import orjson
import pytest
from confluent_kafka.admin import NewPartitions

from tailrace.agents.admin.repartition import Repartition
from tailrace.errors import ConfigError
from tailrace.topology import parse_topology
from tests.kafka.cluster import eventually
from tests.kafka.test_audit import audit
from tests.streams import label, row

SETTINGS = {"models": {"model": "tests.models.Counting"}, "labels": {"wait": "1h"}}


def split(job, partitions=None, partitioner=None, accept_gap=False):
    said = []
    with Repartition.opened(parse_topology(job.document), None) as stopped:
        stopped.run(partitions, partitioner, said.append, accept_gap)
    return "\n".join(said)


def grow_inputs(job, partitions):
    topics = [job.topic(side) for side in ("features", "labels")]
    for topic, done in job.admin.create_partitions([NewPartitions(t, partitions) for t in topics]).items():
        done.result()
        eventually(
            lambda t=topic: len(job.producer.list_topics(t).topics[t].partitions) == partitions, "growth"
        )
    job.partitions = partitions


def all_of(job, output, count):
    """From the start, in all the partitions that there now are."""
    if reader := job._readers.pop(output, None):
        reader.close()
    job._read[output].clear()
    return job.read(output, count)


def test_rows_on_disk_in_memory_and_unread_meet_their_labels_after_a_split_that_was_cut_short(
    job, monkeypatch
):
    count = 10_000
    job.define(state={"memory": "1KB"}, **SETTINGS).create(2)
    job.send([row(i, 0, {"a": i}) for i in range(count)] + [label(i, 0) for i in range(200)])
    job.send([label(f"early{i}", 0) for i in range(10)])
    worker = job.start()
    job.read("predictions", count)
    job.read("examples", 200)
    worker.stop()
    job.send([row(i, 0, {"a": i}) for i in range(count, count + 50)] + [label(i, 0) for i in range(200, 250)])

    grow_inputs(job, 3)
    with pytest.raises(ConfigError, match="multiple of 2, such as 4"):
        split(job)
    grow_inputs(job, 4)
    job.send([row(f"early{i}", 0, {"a": -1}) for i in range(10)] + [row(f"new{i}", 0) for i in range(40)])
    assert "tailrace repartition" in job.start().refusal()

    whole = Repartition._split
    with monkeypatch.context() as crashing:
        crashing.setattr(
            Repartition,
            "_split",
            lambda self, n, part, *rest: 1 / 0 if part == 1 else whole(self, n, part, *rest),
        )
        with pytest.raises(ZeroDivisionError):
            split(job)
    assert "one of 2 partitions, and there are now 4" in job.start().refusal()
    assert "has 4 partitions. Start the workers" in split(job)
    assert "already has 4" in split(job)

    worker = job.start()
    made = all_of(job, "predictions", count + 100)
    assert all(one["probability"] >= 0.09 and not one["cold"] for one in made if one["id"].startswith("new"))
    job.send([label(i, 0) for i in range(250, count + 50)])
    learned = all_of(job, "examples", count + 60)
    assert sorted(one["features"]["a"] for one in learned) == [-1] * 10 + list(range(count + 50))
    worker.stop()
    assert [audit(job, n).differences for n in (0, 3)] == [0, 0]
    statuses = {m.partition(): orjson.loads(m.value()) for m in job.committed("status")}
    assert sum(status["predictions"] for status in statuses.values()) == count + 100
