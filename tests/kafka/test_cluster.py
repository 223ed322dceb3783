"""The harness's own promise, on which the other tests' steadiness rests."""

import threading

from confluent_kafka import Producer

from tests.streams import row


def test_committed_waits_for_an_open_transaction_and_passes_an_aborted_one(job):
    job.create(2)
    assert job.committed("features") == job.committed("never-created") == []
    producer = Producer(job.client | {"transactional.id": job.name})
    producer.init_transactions(30)

    producer.begin_transaction()
    job.send([row(i, 0) for i in range(10)], producer=producer)
    assert job.messages("features") == []
    commit = threading.Timer(0.5, producer.commit_transaction, [30])
    commit.start()
    assert len(job.committed("features")) == 10
    commit.join()

    producer.begin_transaction()
    job.send([row("aborted", 0)], producer=producer)
    producer.abort_transaction(30)
    assert len(job.committed("features")) == 10
