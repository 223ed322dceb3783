"""More partitions, on real Kafka: every waiting row still meets its label, and the models stay warm."""

import orjson
import pytest
from confluent_kafka.admin import NewPartitions

from tailrace.agents.admin.repartition import Repartition
from tailrace.errors import ClusterError, ConfigError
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


def test_one_partition_with_a_gap_and_an_edit(job):
    job.define(labels={"wait": "1h"}).create(1).send([row(i, 0) for i in range(40)])
    job.send([label(i, 0) for i in range(30, 40)])
    worker = job.start()
    job.read("examples", 10)
    worker.stop()
    job.define(**SETTINGS).send([row("lost", 0)]).delete_before("features", 41)
    job.send([row("unread", 0)])
    grow_inputs(job, 2)
    with pytest.raises(ConfigError, match="Name the producers' partitioner with --partitioner"):
        split(job)
    with pytest.raises(ClusterError, match=r"has a gap: offsets 40 to 40.*--accept-gap"):
        split(job, partitioner="CRC32")
    assert "are now" in split(job, partitioner="CRC32", accept_gap=True)
    job.send([row(f"new{i}", 0) for i in range(8)]).start()
    # Both parts have the changed member, with the ten lessons of the whole.
    made = all_of(job, "predictions", 49)
    assert [one["probability"] for one in made if one["id"].startswith("new")] == pytest.approx([0.01] * 8)
    job.send([label(i, 0) for i in range(30)])
    all_of(job, "examples", 40)


def test_with_rekey_the_inputs_stay_as_they_are(job):
    job.define(rekey=True, **SETTINGS).create(1).send([row(i, 0) for i in range(300)])
    worker = job.start()
    job.read("predictions", 300)
    with pytest.raises(ClusterError, match="Stop them first"):
        split(job, 3)
    worker.stop()
    job.send([row(i, 0) for i in range(300, 330)] + [label(i, 0) for i in range(330)])
    split(job, 3)
    job.start()
    job.partitions = 3
    assert len({one["id"] for one in all_of(job, "examples", 330)}) == 330
    assert {message.partition() for message in job.messages("examples")} == {0, 1, 2}
    all_of(job, "predictions", 330)
