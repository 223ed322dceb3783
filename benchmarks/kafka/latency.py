"""Time from producing a row to reading its committed prediction, under a steady load."""

import contextlib
import threading
import time
from statistics import median, quantiles

from benchmarks.kafka.errors import BenchmarkError
from benchmarks.kafka.job import LABEL_DELAY_ROWS
from benchmarks.kafka.report import progress
from benchmarks.kafka.systems import LATENCY_SYSTEMS
from benchmarks.kafka.worker import running

HEADER = ["System", "p50, ms", "p99, ms", "Range of p99"]
ROWS_A_SECOND = 500
WARM_UP_S = 2
BROKER_WARM_UP_S = 60
# How long a worker may take to join, or to finish, before it is taken for stuck.
PATIENCE_S = 60


def measure(cluster, options, report):
    runs = {name: [] for name in options.systems if name in LATENCY_SYSTEMS}
    # Java compiles the broker's paths for transactions only after some thousands of them.
    with report.attempt("warming the broker"):
        run_load(LATENCY_SYSTEMS["tailrace-river"], cluster, BROKER_WARM_UP_S)
    # Systems take turns, so that none alone meets a cold broker or a slow spell of the machine.
    for repeat in range(options.repeats):
        for name in runs:
            if (attempt := f"{name} (latency)") in report.failed:
                continue
            with report.attempt(attempt):
                percentiles = quantiles(run_load(LATENCY_SYSTEMS[name], cluster, options.seconds), n=100)
                p50, p99 = percentiles[49], percentiles[98]
                runs[name].append((p50, p99))
                progress(f"{name}, run {repeat + 1}: p50 {p50:.0f} ms, p99 {p99:.0f} ms")

    rows = [table_row(name, runs[name]) for name in runs if len(runs[name]) == options.repeats]
    report.table(f"Latency at {ROWS_A_SECOND} rows a second, median of {options.repeats}", HEADER, rows)


def table_row(name, runs):
    p50s, p99s = zip(*runs, strict=True)
    p99_range = f"{min(p99s):.0f} to {max(p99s):.0f}"
    return [LATENCY_SYSTEMS[name].title, f"{median(p50s):.0f}", f"{median(p99s):.0f}", p99_range]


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
