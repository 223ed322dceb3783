"""How long predictions pause when a worker ends, with Tailrace's default settings and Kafka's own.

    python -m benchmarks.failover --trials 5

The pause runs from the signal until a `read_committed` reader has seen, on every partition, the
prediction of a row that was sent after the worker had exited.
"""

import argparse
import os
import secrets
import signal
import statistics
import tempfile
import time
from pathlib import Path

import orjson

from tests import broker
from tests.kafka.cluster import Job, eventually
from tests.kafka.traffic import steady_traffic
from tests.streams import topology_document

PARTITIONS = 4
IN_A_TRANSACTION = "offsets_sent.SIGKILL"
# The ending, whether another worker is running, and the most seconds that it may take.
CASES = {
    "`kill -9`; another worker takes over": (signal.SIGKILL, True, 30),
    "`kill -9` with a transaction open; another worker takes over": (IN_A_TRANSACTION, True, 30),
    "`kill -9` with a transaction open; the only worker is restarted": (IN_A_TRANSACTION, False, 30),
    "SIGTERM; another worker takes over": (signal.SIGTERM, True, 5),
    "SIGTERM; the only worker is restarted": (signal.SIGTERM, False, 5),
}


def start(job):
    return job.start(module="tests.kafka.faulty", env={"FAULTS": str(job.folder)})


def wait_for_predictions(job, pairs):
    first_row, first_message = len(pairs), len(job.messages("predictions"))

    def partitions():
        return {
            m.partition() for m in job.messages("predictions")[first_message:] if int(m.key()) > first_row
        }

    eventually(lambda: len(partitions()) == PARTITIONS, "predictions")


def running(job):
    return [worker for worker in job.workers if worker.process.poll() is None]


def pause_s(job, pairs, ending, with_another):
    while len(running(job)) < 1 + with_another:
        start(job).wait_for("Serving")
    for worker in running(job)[1 + with_another :]:
        worker.stop()
    wait_for_predictions(job, pairs)
    time.sleep(1 + secrets.randbelow(3000) / 1000)  # So that trials meet the timers at different points.

    began = time.monotonic()
    if ending == IN_A_TRANSACTION:
        (job.folder / ending).touch()
    else:
        running(job)[0].process.send_signal(ending)
    eventually(lambda: len(running(job)) == with_another, "the exit")
    if not with_another:
        start(job)
    wait_for_predictions(job, pairs)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__.split("\n")[0])
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    broker.exit_on_signals()
    os.environ["TAILRACE_STATE_KEYS"] = secrets.token_hex(32)
    port, controller = broker.available_ports(2)
    address = f"{broker.HOST}:{port}"
    with (
        broker.java_nodes([broker.settings(port, controller)]) as [node],
        tempfile.TemporaryDirectory() as folder,
    ):
        broker.wait_until_ready(address, node.require_alive)
        job = Job(address, Path(folder), forked=False).create(PARTITIONS)
        kafka = {"bootstrap.servers": address}
        job.path.write_bytes(
            orjson.dumps(
                topology_document(
                    job.name, partitions=PARTITIONS, labels={"wait": "1h"}, models=None, kafka=kafka
                )
            )
        )
        print("| Ending | Median, s | Longest, s | Target, s |\n|---|--:|--:|--:|")
        try:
            with steady_traffic(job) as pairs:
                for name, (ending, with_another, target_s) in CASES.items():
                    pauses = [pause_s(job, pairs, ending, with_another) for _ in range(trials)]
                    target = f"{target_s}{' (missed)' if max(pauses) > target_s else ''}"
                    print(
                        f"| {name} | {statistics.median(pauses):.1f} | {max(pauses):.1f} | {target} |",
                        flush=True,
                    )
        finally:
            job.close()


if __name__ == "__main__":
    main()
