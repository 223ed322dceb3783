"""A `Job` with no broker and no processes. Its workers take turns while a test waits, on a clock of its own.

The workers and the commands are the real ones. Only the `Log` and the clock are replaced.
"""

import logging
import os
import time
import zlib
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple
from unittest import mock

import orjson

from tailrace import clock
from tailrace.agents.rekey.rekeyer import Rekeyer
from tailrace.agents.worker.meter import WorkerMeter
from tailrace.agents.worker.service import start_worker
from tailrace.errors import TailraceError
from tailrace.kafka import feed, log
from tailrace.kafka.group import IDLE_WAIT_S
from tailrace.records.decode import Source
from tailrace.records.routing import partitions_of
from tailrace.topology import load_topology
from tests import models
from tests.budget import models as budget_models
from tests.kafka.cluster import BaseJob
from tests.memory_log import ADDRESS, Clock, Cluster, MemoryLog

LONGEST_WAIT_S = 120


class Message(NamedTuple):
    """As much of confluent-kafka's as the tests use."""

    number: int
    record: tuple

    def partition(self):
        return self.number

    def key(self):
        return self.record.key

    def value(self):
        return self.record.value

    def timestamp(self):
        return 1, self.record.time_ms


class MemoryWorker(logging.Handler):
    def __init__(self, job, options, env):
        super().__init__()
        self._job, self._env = job, env
        self.log = ""
        self.handlers = []
        """The worker, and with `rekey` its rekeyer. None are left once it has stopped."""
        self._error = None
        with self._running():
            topology = load_topology(job.path)
            worker = start_worker(
                topology,
                accept_gap="--accept-gap" in options,
                accept_new_inputs="--accept-new-inputs" in options,
            )
            self.handlers = [worker]
            if topology.rekey:
                self.handlers.append(
                    Rekeyer(worker.kafka.another(topology.rekey_group), worker.partition_count)
                )
            for handler in self.handlers:
                handler.group.subscribe(handler.topics)

    def emit(self, record):
        self.log += f"{record.levelname} {record.getMessage()}\n"

    @contextmanager
    def _running(self):
        logger = logging.getLogger("tailrace")
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        try:
            with mock.patch.dict(os.environ, self._env) if self._env else nullcontext():
                yield
        except TailraceError as error:
            self._error = str(error)
            self.kill()
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)

    def turn(self):
        """As the transport does. Return whether the next poll would come back at once."""
        is_busy = False
        with self._running():
            for handler in self.handlers:
                batch = handler.group.poll()
                if handler.group.assignment:
                    handler.handle(batch)
                else:
                    handler.stand_by()
                is_busy |= bool(batch.records) or handler.group.is_hurried
        return is_busy

    def wait_for(self, words):
        self._job.until(lambda: words in self.log, lambda: f"{words}:\n{self.log}")
        return self

    def stop(self):
        with self._running():
            while self.handlers:
                self.handlers.pop().leave()
        assert self._error is None

    def kill(self):
        while self.handlers:
            self.handlers.pop().group.leave()

    def values(self, metric):
        """Of all its series, as they would be scraped."""
        samples = WorkerMeter(self.handlers[0]).samples()
        return [sample.value for sample in samples if sample.metric is metric]

    def refusal(self):
        self._job.until(lambda: self._error, lambda: f"a stop:\n{self.log}", may_stop=True)
        error, self._error = self._error, None
        return error


class MemoryJob(BaseJob):
    def __init__(self, folder, monkeypatch):
        super().__init__(ADDRESS, folder)
        self.cluster = Cluster()
        self.clock = Clock(start_ms=time.time_ns() // 10**6)
        monkeypatch.setattr(log, "KafkaLog", partial(MemoryLog, self.cluster))
        monkeypatch.setattr(feed, "_Sender", lambda topology, settings: _Feed(self))
        # A slow model then costs the workers its time, and the test none.
        for module in (clock, models, budget_models):
            monkeypatch.setattr(module, "time", self.clock)

    def now_ms(self):
        return self.clock.time_ns() // 10**6

    def create(self, partitions=1, suffixes=("features", "labels")):
        """Or add partitions to them."""
        self.partitions = partitions
        for suffix in suffixes:
            self.cluster.create(self.topic(suffix), partitions)
        return self

    def stored(self, suffix, partition=0):
        return self.cluster.stored(Source(self.topic(suffix), partition))

    def send(self, records, base_ms=None):
        for record in records:
            partitions = self.cluster.topics[self.topic("labels" if record.is_label else "features")]
            stored = partitions[zlib.crc32(record.key or b"") % len(partitions)]
            stored.append(
                record.key, record.value, self.now_ms() if base_ms is None else base_ms + record.time_ms
            )
        return self

    def start(self, *options, env=None):
        assert set(options) <= {"--accept-gap", "--accept-new-inputs"}
        self.workers.append(MemoryWorker(self, options, env))
        return self.workers[-1]

    def until(self, condition, what, may_stop=False):
        deadline_s = self.clock.elapsed_s + LONGEST_WAIT_S
        while not (result := condition()):
            assert self.clock.elapsed_s < deadline_s, f"timed out: {what() if callable(what) else what}"
            assert may_stop or not any(worker._error for worker in self.workers), self.workers[-1]._error
            are_busy = [worker.turn() for worker in self.workers if worker.handlers]
            self.clock.sleep(0.001 if any(are_busy) else IDLE_WAIT_S)
        return result

    def sleep(self, seconds):
        end_s = self.clock.elapsed_s + seconds
        self.until(lambda: self.clock.elapsed_s >= end_s, "the time to pass")

    def messages(self, suffix):
        partitions = enumerate(self.cluster.topics.get(self.topic(suffix), ()))
        return [Message(n, record) for n, stored in partitions for record in stored.records[stored.first :]]

    committed = messages

    def read(self, suffix, count):
        def written():
            return sum(stored.end for stored in self.cluster.topics.get(self.topic(suffix), ()))

        self.until(lambda: written() >= count, lambda: f"{count} {suffix}, with {written()}")
        self.sleep(0.3)  # A record too many may come in the next commit.
        assert written() == count
        return [orjson.loads(message.value()) for message in self.messages(suffix)]

    def bounds(self, suffix, partition=0):
        return self.stored(suffix, partition).first, self.stored(suffix, partition).end

    def delete_before(self, suffix, offset):
        self.stored(suffix).first = offset


class _Feed:
    def __init__(self, job):
        self._job = job

    def send(self, topic, key, value, timestamp_ms):
        partitions = self._job.cluster.topics[topic]
        (n,) = partitions_of([key or b""], len(partitions))
        partitions[n].append(key, value, timestamp_ms or self._job.now_ms())

    def check(self):
        pass

    finish = close = check
