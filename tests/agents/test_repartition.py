"""More partitions, after a gap and an edit, or under `rekey`."""

import pytest

from tailrace.errors import ClusterError, ConfigError
from tests.kafka.test_repartition import SETTINGS, split
from tests.streams import label, row


def test_one_partition_with_a_gap_and_an_edit(job):
    job.define(labels={"wait": "1h"}).create(1).send([row(i, 0) for i in range(40)])
    job.send([label(i, 0) for i in range(30, 40)])
    worker = job.start()
    job.read("examples", 10)
    worker.stop()
    job.define(**SETTINGS).send([row("lost", 0)]).delete_before("features", 41)
    job.send([row("unread", 0)])
    job.create(2)
    with pytest.raises(ConfigError, match="Name the producers' partitioner with --partitioner"):
        split(job)
    with pytest.raises(ClusterError, match=r"has a gap: offsets 40 to 40.*--accept-gap"):
        split(job, partitioner="CRC32")
    assert "are now" in split(job, partitioner="CRC32", accept_gap=True)
    job.send([row(f"new{i}", 0) for i in range(8)]).start()
    # Both parts have the changed member, with the ten lessons of the whole.
    made = job.read("predictions", 49)
    assert [one["probability"] for one in made if one["id"].startswith("new")] == pytest.approx([0.01] * 8)
    job.send([label(i, 0) for i in range(30)])
    job.read("examples", 40)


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
    assert len({one["id"] for one in job.read("examples", 330)}) == 330
    assert {message.partition() for message in job.messages("examples")} == {0, 1, 2}
    job.read("predictions", 330)
