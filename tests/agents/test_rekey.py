"""Under `rekey`, only the journal says what has been applied."""

import pytest
from confluent_kafka import TopicPartition

from tailrace.agents.rekey.rekeyer import Position, Rekeyer, rewind
from tailrace.errors import ClusterError
from tailrace.kafka.failures import Unreachable
from tailrace.kafka.log import open_log
from tailrace.records.decode import Source
from tailrace.topology import parse_topology
from tests.kafka.oracle import assert_exactly_once
from tests.kafka.test_rekey import lags
from tests.streams import examples, label, row


def test_offsets_that_expire_move_or_are_rewound_change_nothing_and_a_gap_is_named(job):
    job.define(labels={"wait": "1h"}, rekey=True)
    job.create(3, ["features"]).create(1, ["labels"])
    pairs = list(examples(120))

    def run(numbers):
        job.send([record for i in numbers for record in (row(i, 0, pairs[i][0]), label(i, 0, pairs[i][1]))])
        worker = job.start()
        job.read("examples", numbers.stop)
        worker.stop()

    run(range(60))
    job.delete_before("labels", 30)  # These were applied long ago.
    # All the rekeyer's offsets expire, and then one is set by hand, which leaves it no metadata.
    moved = {Source(job.topic("features"), 0): (job.bounds("features")[1] + 5, "")}
    job.cluster.offsets[f"{job.name}.rekey"] = moved
    run(range(60, 120))
    job.partitions = 3
    assert_exactly_once(job, pairs)

    defined = parse_topology(job.document)
    rewind(open_log(defined), [[[9, 9, 9], [100]], [[5, 20, 9], [110]]], 3)
    assert sum(lags(job)) == pytest.approx(120 - 23 + 20, abs=6)
    job.send([row(200, 0), label(200, 0), label(201, 0)])
    job.delete_before("labels", 121)
    assert "labels partition 0 has a gap: offsets 120 to 120" in job.start().refusal()
    job.start("--accept-gap")
    job.read("predictions", 121)
    lost = [alert for alert in job.read("alerts", 3) if alert["kind"] == "records_lost"]
    assert [alert["records"] for alert in lost] == [1, 1, 1]


def test_an_input_that_ends_before_what_was_routed_is_first_blamed_on_a_former_leader(job, monkeypatch):
    defined = parse_topology(job.define(rekey=True).create().document)
    kafka = open_log(defined)
    kafka.topics.prepare()
    router, source = Rekeyer(kafka.another(defined.rekey_group), 1), Source(job.topic("features"), 0)
    committed = TopicPartition(*source, 5, Position(5).note(1))
    with pytest.raises(Unreachable):
        router._position(source, committed)
    monkeypatch.setattr("tailrace.kafka.failures.DOUBT_S", 0)
    with pytest.raises(ClusterError, match="ends at offset 0, but was read up to 5"):
        router._position(source, committed)
    router.leave()
