"""Three brokers and three workers under a stream of faults. Nothing may be lost, repeated or changed.

    python -m benchmarks.chaos --minutes 15 --faults 300 --partitions 1

Faults overlap, but only one at a time strikes the brokers, and one the link to them. River alone
judges the outputs, and then `tailrace audit` does. The exit status is 1 if either objects, or if a worker
exits by itself.
"""

import argparse
import itertools
import os
import random
import re
import secrets
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.broker import exit_on_signals
from tests.kafka.cluster import Job, eventually
from tests.kafka.oracle import Verdict, judge, sent_twice
from tests.kafka.traffic import steady_traffic
from tests.on_cluster.brokers import SIZE, three_brokers
from tests.on_cluster.link import Link

WORKERS, INPUT_PARTITIONS = 3, 6
CATCH_UP_S = 300
ON_WORKERS = ["kill_worker"] * 3 + ["freeze_worker"] * 3 + ["scale_down", "scale_up"]
ON_BROKERS = ["kill_broker", "full_outage", "freeze_broker", "restart_broker", "kill_broker", "freeze_broker"]
ON_LINK = ["slow_link", "dark_link", "forgotten_connections"]
FORCED_STOP = re.compile(r"Stopping without leaving the group|^Timeout \(", re.MULTILINE)


class Outcome(NamedTuple):
    minutes: float
    faults: Counter
    after_progress: int
    """Faults with new predictions since the one before: they struck a job that was working."""
    rows: int
    verdict: Verdict
    exits: list[str]
    """The log of each worker that exited by itself, or badly when it was asked to."""
    audit_status: int
    audit: str

    @property
    def is_clean(self):
        return not (any(self.verdict) or self.exits or self.audit_status)


def pause(seconds):
    end = time.monotonic() + seconds
    yield from until(lambda: time.monotonic() >= end)


def until(condition):
    while not condition():
        yield


class Faults:
    """Each is a generator that strikes, waits by yielding, and repairs."""

    def __init__(self, brokers, link, job, seed):
        self._brokers, self._link, self._job = brokers, link, job
        self._random = random.Random(seed)
        self._outages = 0
        self._workers = []
        """Those that no fault holds."""
        self._ends = {}
        """The exit status that we asked of a worker."""
        self.struck = Counter()
        for _ in range(WORKERS):
            self._workers.append(job.start())

    def all_started(self):
        return all("Joining group" in w.log or w.process.poll() is not None for w in self._job.workers)

    def exits(self):
        odd = [w for w in self._job.workers if w.process.poll() != self._ends.get(w)]
        return [f"{worker.log}Exit status {worker.process.returncode}" for worker in odd]

    def _strike(self, name):
        self.struck[name] += 1
        print(f"{time.strftime('%T')} fault {self.struck.total()}: {name}", file=sys.stderr, flush=True)

    def _start_worker(self):
        # A worker that has never had an answer from Kafka takes its address for wrong, and says so.
        yield from until(lambda: not self._outages)
        self._workers.append(self._job.start())

    def _take_worker(self, name):
        def started():
            return [worker for worker in self._workers if "Joining group" in worker.log]

        yield from until(started)
        worker = self._random.choice(started())
        self._workers.remove(worker)
        self._strike(name)
        return worker

    def _end(self, worker, number, status):
        if worker.process.poll() is None:
            self._ends[worker] = status
            worker.process.send_signal(number)
        yield from until(lambda: worker.process.poll() is not None)
        if number == signal.SIGTERM and FORCED_STOP.search(worker.log):
            self._ends[worker] = 1  # It could not reach Kafka in time, and says so.

    def kill_worker(self):
        worker = yield from self._take_worker("worker killed")
        yield from self._end(worker, signal.SIGKILL, -signal.SIGKILL)
        yield from self._start_worker()

    def freeze_worker(self):
        worker = yield from self._take_worker("worker frozen")
        yield from self._freeze(worker.process)
        self._workers.append(worker)

    def scale_down(self):
        worker = yield from self._take_worker("scaled down")
        yield from self._end(worker, signal.SIGTERM, 0)
        yield from pause(self._random.uniform(2, 10))
        yield from self._start_worker()

    def scale_up(self):
        yield from self._start_worker()
        self._strike("scaled up")
        yield from pause(self._random.uniform(10, 20))
        worker = yield from self._take_worker("scaled down")
        yield from self._end(worker, signal.SIGTERM, 0)

    def _freeze(self, process):
        """For less or more than a session, and than a transaction may last."""
        process.send_signal(signal.SIGSTOP)
        yield from pause(self._random.uniform(1, 12))
        process.send_signal(signal.SIGCONT)

    def kill_broker(self):
        self._strike("broker killed")
        yield from self._take_down([self._random.choice(self._brokers.nodes)], signal.SIGKILL)

    def restart_broker(self):
        self._strike("broker restarted")
        yield from self._take_down([self._random.choice(self._brokers.nodes)], signal.SIGTERM)

    def freeze_broker(self):
        self._strike("broker frozen")
        yield from self._freeze(self._random.choice(self._brokers.nodes).process)
        yield from until(self._brokers.are_whole)

    def full_outage(self):
        self._outages += 1
        yield from until(self.all_started)
        self._strike("all brokers killed")
        yield from self._take_down(self._brokers.nodes, signal.SIGKILL)
        self._outages -= 1

    def slow_link(self):
        self._strike("link slowed")
        self._link.bytes_per_s = 100_000
        yield from pause(self._random.uniform(5, 15))
        self._link.bytes_per_s = None

    def dark_link(self):
        self._outages += 1
        yield from until(self.all_started)
        self._strike("link cut")
        self._link.is_dark = True
        yield from pause(self._random.uniform(1, 12))
        self._link.is_dark = False
        self._outages -= 1

    def forgotten_connections(self):
        yield from until(self.all_started)
        self._strike("connections forgotten")
        self._link.forget_connections()

    def _take_down(self, nodes, number):
        for node in nodes:
            node.process.send_signal(number)
        yield from until(lambda: all(node.process.poll() is not None for node in nodes))
        yield from pause(self._random.uniform(10, 15))  # Long enough for the others to notice.
        for node in nodes:
            node.start()
        yield from until(self._brokers.are_whole)

    def schedule(self, seconds, count):
        """Strike until both the time and the count are reached, and yield after each step."""
        deck = itertools.chain.from_iterable(
            self._random.sample(ON_WORKERS, len(ON_WORKERS)) for _ in itertools.count()
        )
        end, gap_s = time.monotonic() + seconds, seconds / count

        def goes_on():
            return not self.exits_by_itself() and (time.monotonic() < end or self.struck.total() < count)

        def one_at_a_time(names, gaps):
            for name in itertools.takewhile(lambda _: goes_on(), itertools.cycle(names)):
                yield from getattr(self, name)()
                yield from pause(gaps * gap_s)

        active = [one_at_a_time(ON_BROKERS, gaps=3), one_at_a_time(ON_LINK, gaps=8)]
        next_s = time.monotonic()
        while active or goes_on():
            if goes_on() and time.monotonic() >= next_s and not self._outages:
                active.append(getattr(self, next(deck))())
                next_s = time.monotonic() + gap_s * self._random.uniform(0.5, 1.5)
            active = [fault for fault in active if next(fault, "done") != "done"]
            yield

    def exits_by_itself(self):
        return any(w.process.poll() is not None and w not in self._ends for w in self._job.workers)


def run(brokers, job, seconds, count, seed, partitions):
    with closing(Link(brokers.address)) as link:
        return _run(brokers, link, job, seconds, count, seed, partitions)


def _run(brokers, link, job, seconds, count, seed, partitions):
    """Sessions and transactions are short, so that the job recovers between faults."""
    job.define(
        partitions=partitions,
        labels={"wait": "1d"},
        kafka={"bootstrap.servers": link.address, "session.timeout.ms": 4_000},
        state={"transaction_timeout": "5s", "snapshot_every": 1_000},
    ).create(INPUT_PARTITIONS, replication_factor=SIZE, config={"min.insync.replicas": "2"})
    faults = Faults(brokers, link, job, seed)
    with steady_traffic(job) as pairs:
        eventually(lambda: faults.all_started() and job.messages("examples"), "a start", seconds=CATCH_UP_S)
        eventually(lambda: job.messages("predictions"), "a reader of the predictions")
        began, progress = time.monotonic(), {}
        for _ in faults.schedule(seconds, count):
            progress[faults.struck.total()] = len(job.messages("predictions"))
            time.sleep(0.1)
        minutes = (time.monotonic() - began) / 60

    deadline = time.monotonic() + CATCH_UP_S
    while time.monotonic() < deadline and not faults.exits_by_itself():
        if all(len({m.key() for m in job.messages(o)}) == len(pairs) for o in ("predictions", "examples")):
            break
        time.sleep(1)
    time.sleep(2)  # A repeat may come after the last row.
    verdict, exits = judge(job, pairs), faults.exits()
    if verdict.repeated:
        print(f"The input itself repeats {sent_twice(job)} rows.", file=sys.stderr)
    audit = job.spawn(["-m", "tailrace", "audit", str(job.path), "--json"])
    status = audit.process.wait()
    after_progress = sum(a < b for a, b in itertools.pairwise([0, *progress.values()][:-1]))
    return Outcome(minutes, faults.struck, after_progress, len(pairs), verdict, exits, status, audit.log)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__.split("\n")[0])
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--faults", type=int, default=100, help="at least; default: %(default)s")
    parser.add_argument("--partitions", type=int, default=1, help="of the job; default: %(default)s")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    exit_on_signals()
    os.environ["TAILRACE_STATE_KEYS"] = secrets.token_hex(32)
    os.environ["PYTHONFAULTHANDLER"] = "1"  # A crash in a library then leaves a trace.
    folder = Path(tempfile.mkdtemp(prefix="tailrace-chaos-"))
    print(f"The workers' logs are kept in {folder}", file=sys.stderr)
    with three_brokers() as brokers:
        job = Job(brokers.address, folder)
        try:
            outcome = run(
                brokers, job, 60 * options.minutes, options.faults, options.seed, options.partitions
            )
        finally:
            job.close()
    print(*outcome.exits, f"audit: {outcome.audit}", sep="\n", file=sys.stderr)
    kinds = ", ".join(f"{name} {count}" for name, count in outcome.faults.most_common())
    print("| Minutes | Faults | After new predictions | Rows | Lost | Repeated | Wrong | Exits | `audit` |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|---|")
    cells = [f"{outcome.minutes:.1f}", f"{outcome.faults.total()}: {kinds}", outcome.after_progress]
    cells += [f"{outcome.rows:,}", *outcome.verdict, len(outcome.exits)]
    cells += [f"exit {outcome.audit_status}" if outcome.audit_status else "clean"]
    print(f"| {' | '.join(map(str, cells))} |")
    sys.exit(not outcome.is_clean)


if __name__ == "__main__":
    main()
