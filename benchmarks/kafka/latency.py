"""Time from producing a row to reading its committed prediction, under a steady load."""

import contextlib
import threading
import time
from statistics import quantiles

from benchmarks.kafka.errors import BenchmarkError
from benchmarks.kafka.job import LABEL_DELAY_ROWS
from benchmarks.kafka.report import progress
from benchmarks.kafka.systems import LATENCY_SYSTEMS
from benchmarks.kafka.worker import running

ROWS_A_SECOND = 500
WARM_UP_S = 3
# How long a worker may take to join, or to finish, before it is taken for stuck.
PATIENCE_S = 60


def measure(cluster, options, report):
    rows = []
    for name in options.systems:
        if system := LATENCY_SYSTEMS.get(name):
            with report.attempt(f"{name} (latency)"):
                latencies_ms = run_load(system, cluster, options.seconds)
                percentiles = quantiles(latencies_ms, n=100)
                p50, p99 = f"{percentiles[49]:.0f}", f"{percentiles[98]:.0f}"
                progress(f"{name}: p50 {p50} ms, p99 {p99} ms")
                rows.append([system.title, f"{len(latencies_ms):,}", p50, p99])
    report.table(f"Latency at {ROWS_A_SECOND} rows a second", ["System", "Rows", "p50, ms", "p99, ms"], rows)


def run_load(system, cluster, seconds):
    wanted = seconds * ROWS_A_SECOND
    inputs = cluster.empty_inputs(rows=wanted + PATIENCE_S * ROWS_A_SECOND)
    with running(system, cluster, inputs) as worker:
        # Tailrace creates this topic itself, perhaps after the reader has first asked for it.
        reader = cluster.reader(f"{worker.name}.predictions", {"topic.metadata.refresh.interval.ms": 1000})
        with contextlib.closing(reader), steady_load(cluster, inputs) as sent_at:
            window, latencies_ms = None, {}
            deadline = time.monotonic() + inputs.rows / ROWS_A_SECOND
            while len(latencies_ms) < wanted:
                message, now = reader.poll(0.1), time.monotonic()
                if now > deadline:
                    raise worker.failure(f"predicted {len(latencies_ms):,} of {wanted:,} rows in time")
                if message is None or message.error():
                    worker.require_alive()
                    continue
                if window is None:
                    first = len(sent_at) + WARM_UP_S * ROWS_A_SECOND
                    window = range(first, first + wanted)
                if (row := int(message.key())) in latencies_ms:
                    raise BenchmarkError(f"Row {row} was predicted twice.")
                if row in window:
                    latencies_ms[row] = (now - sent_at[row]) * 1000
    return list(latencies_ms.values())


@contextlib.contextmanager
def steady_load(cluster, inputs):
    """Send rows on a fixed schedule, whatever the worker does. Yield the growing list of send times."""
    data, producer = cluster.data, cluster.producer({"linger.ms": 1})
    sent_at, stop = [], threading.Event()

    def send():
        start = time.monotonic()
        for row in range(inputs.rows):
            if stop.wait(max(0, start + row / ROWS_A_SECOND - time.monotonic())):
                break
            sent_at.append(time.monotonic())
            producer.produce(inputs.features, data.features_value(row), data.key(row))
            if (labelled := row - LABEL_DELAY_ROWS) >= 0:
                producer.produce(inputs.labels, data.label_value(labelled), data.key(labelled))
            producer.poll(0)
        producer.flush(PATIENCE_S)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent_at
    finally:
        stop.set()
        sender.join()
