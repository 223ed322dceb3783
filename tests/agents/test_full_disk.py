"""Rows that the disk will not take are read from the journal, so memory stays bounded."""

import random

import orjson
import pytest

from tailrace.engine.pending import spilled
from tailrace.monitoring import catalog
from tailrace.state.overflow import FEWEST_CACHED
from tests.kafka.test_audit import audit
from tests.streams import label, row

ROWS = 2_000


@pytest.fixture
def job(job, monkeypatch):
    monkeypatch.setattr(spilled, "PAGE_ROWS", 50)
    job.define(models={"last": "last_label"}, labels={"wait": "90d"}, state={"memory": "1KB"}).create()
    return job.send([row(i, 0, {"a": i}) for i in range(ROWS)])


def pages_in_memory(worker):
    overflow = worker.handlers[0].partitions[0].state.page_store.overflow
    return len(overflow.unjournalled) + len(overflow._cached)


def settle(job, numbers, examples):
    job.send([label(i, 0) for i in numbers])
    return sorted(one["features"]["a"] for one in job.read("examples", examples))


def test_with_no_disk_memory_stays_bounded_and_no_row_is_lost_through_a_kill(job):
    no_disk = {"TAILRACE_STATE_DIR": "/dev/null/state"}
    worker = job.start(env=no_disk)
    job.read("predictions", ROWS)
    assert pages_in_memory(worker) <= FEWEST_CACHED
    assert worker.values(catalog.OVERFLOW_BYTES) == worker.values(catalog.DISK_BYTES) != [0]
    kinds = [orjson.loads(message.value())["kind"] for message in job.messages("alerts")]
    assert kinds.count("disk_full") == 1

    order = random.Random(0).sample(range(ROWS), ROWS)
    settle(job, order[:700], 700)
    worker.kill()
    worker = job.start(env=no_disk).wait_for("Serving")
    settle(job, order[700:1_400], 1_400)
    assert pages_in_memory(worker) <= FEWEST_CACHED
    assert settle(job, order[1_400:], ROWS) == list(range(ROWS))
    assert "Restoring from the journal" not in worker.log
    assert audit(job).differences == 0


def test_the_disk_is_tried_again(job, tmp_path):
    (tmp_path / "disk").touch()
    worker = job.start(env={"TAILRACE_STATE_DIR": str(tmp_path / "disk")})
    job.read("predictions", ROWS)
    (tmp_path / "disk").unlink()
    worker.wait_for("holds all its pages again")
    assert worker.values(catalog.OVERFLOW_BYTES) == [0]
    assert len(list(tmp_path.glob("disk/*/0/*"))) == ROWS // 50
    assert settle(job, range(ROWS), ROWS) == list(range(ROWS))


def test_a_worker_keeps_below_the_size_of_its_disk_also_in_a_restore(job, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    (disk / "left by another").write_bytes(bytes(30_000))
    env = {"TAILRACE_STATE_DIR": str(disk), "TAILRACE_STATE_DIR_SIZE": "100Ki"}
    worker = job.start(env=env)
    job.read("predictions", ROWS)
    worker.kill()
    job.start(env=env).wait_for("disk_full")
    assert 70_000 < sum(file.stat().st_size for file in disk.rglob("*") if file.is_file()) < 100 * 1024
    assert settle(job, range(ROWS), ROWS) == list(range(ROWS))


def test_a_size_that_cannot_be_read_is_refused(job):
    assert "Give a size" in job.start(env={"TAILRACE_STATE_DIR_SIZE": "lots"}).refusal()
