"""A restart does not bring Kafka back, so an outage makes a worker unready and never unhealthy."""

import pytest

from tests.broker import HOST, QUICK, available_ports, java_nodes, settings
from tests.kafka.cluster import Job, eventually
from tests.scraping import ANY_PORT, Scraped
from tests.streams import row

pytestmark = pytest.mark.timeout(900)


def test_through_an_outage_a_worker_is_healthy_and_counts_each_row_once(tmp_path):
    ports = available_ports(2)
    with java_nodes([settings(*ports) | QUICK]) as (broker,):
        job = Job(f"{HOST}:{ports[0]}", tmp_path)
        try:
            job.define().create().send([row(i, 0) for i in range(10)])
            page = Scraped.of(job.start(*ANY_PORT))
            eventually(lambda: page.total("predictions_total") == 10, "the first rows")

            def is_ready():
                assert page.get("/healthz")[0] == 200
                return page.get("/readyz")[0] == 200

            broker.kill()
            eventually(lambda: not is_ready(), "the worker to notice")
            assert page.partitions() == set()
            broker.start()
            eventually(is_ready, "the worker to come back", seconds=240)
            job.send([row(i, 0) for i in range(10, 15)]).read("predictions", 15)
            eventually(lambda: page.total("predictions_total") == 15, "the later rows")
        finally:
            job.close()
