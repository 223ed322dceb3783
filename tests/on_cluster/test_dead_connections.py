"""Connections that stay open and silent, as behind a NAT or a load balancer that has lost its state."""

import time
from contextlib import closing

from tests.kafka.cluster import Job
from tests.on_cluster.link import Link
from tests.streams import row


def test_predictions_resume_within_30_seconds(kafka, tmp_path):
    with closing(Link(kafka)) as link, closing(Job(kafka, tmp_path)) as job:
        job.define({"bootstrap.servers": link.address}).create()
        job.send([row(1, 0)]).start()
        job.read("predictions", 1)

        link.forget_connections()
        began = time.monotonic()
        job.send([row(2, 0)]).read("predictions", 2)
        assert time.monotonic() - began < 30
