"""`tailrace audit` on real Kafka: clean after kills, rebalances and a redeploy."""

from functools import partial
from types import SimpleNamespace

import orjson

from tailrace.auditing.audit import auditor
from tailrace.topology import parse_topology
from tests.kafka.cluster import eventually
from tests.kafka.oracle import wait_until_done
from tests.kafka.traffic import steady_traffic
from tests.streams import LOGISTIC

MODELS = {"river": LOGISTIC, "ours": "linear"}


def command(job, *options):
    done = job.spawn(["-m", "tailrace", "audit", str(job.path), *options], forked=True)
    return SimpleNamespace(returncode=done.process.wait(120), stdout=done.log)


def audit(job, partition=0, **options):
    with auditor(parse_topology(job.document), None) as judge:
        return judge.audit(partition, **options)


def test_kills_rebalances_and_a_redeploy_leave_no_difference(job):
    define = partial(job.define, labels={"wait": "1h"}, state={"snapshot_every": 150})
    define(models=MODELS).create(2)
    first, second = job.start().wait_for("Serving"), job.start().wait_for("Serving")
    with steady_traffic(job) as pairs:
        eventually(lambda: len(job.messages("examples")) > 200, "examples")
        first.kill()
        define(models=MODELS | {"added": "naive_bayes"})
        third = job.start()
        second.stop()
        third.wait_for("member_seated")
        third.kill()
        job.start().wait_for("Serving")
    wait_until_done(job, pairs)

    done = command(job, "--json")
    found = orjson.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, found["differences"], found["rows"]) == (0, 0, len(pairs)), found
    for output in ("predictions", "votes", "examples"):
        assert sum(part["compared"][job.topic(output)] for part in found["partitions"]) == len(pairs)
