"""One run: a new worker works off a backlog, and its output is checked."""

import time
from dataclasses import dataclass

import orjson

from benchmarks.kafka.errors import BenchmarkError
from benchmarks.kafka.worker import running

POLL_S = 0.1
STALL_TIMEOUT_S = 120
# A commit's markers reach the output topics a moment after they reach the offsets.
MARKER_DELAY_S = 0.3
BASELINE_ROWS = 400
IDLE_SAMPLE_S = 1.5


@dataclass(frozen=True)
class Run:
    rows: int
    cpu_s: float
    accuracy: float
    idle_cpu_share: float
    # Pairs of the share of the input that was committed, and resident MiB at that moment.
    memory: list

    def cpu_s_per_row(self, baseline):
        if self.cpu_s <= baseline.cpu_s:
            raise BenchmarkError(f"{self.rows:,} rows are too few to tell from the cost of starting.")
        return (self.cpu_s - baseline.cpu_s) / (self.rows - baseline.rows)


def baseline_run(system, cluster):
    """Measure what any run pays once: joining, opening state, first calls and awaiting the last commit."""
    return run_backlog(system, cluster, BASELINE_ROWS, idle_s=IDLE_SAMPLE_S)


def run_backlog(system, cluster, rows, idle_s=MARKER_DELAY_S):
    inputs = cluster.backlog(rows)
    with running(system, cluster, inputs) as worker:
        memory = wait_until_committed(worker, cluster, inputs, system.rekey)
        cpu_s = worker.cpu_s_since_ready()
        time.sleep(idle_s)
        idle_cpu_share = (worker.cpu_s_since_ready() - cpu_s) / idle_s
        worker.kill()
        predictions, *other_outputs = system.outputs(worker.name)
        correct = sum(
            orjson.loads(message.value())["prediction"] == cluster.data.label(row)
            for row, message in one_record_a_row(cluster, predictions, rows)
        )
        for topic in other_outputs:
            for _ in one_record_a_row(cluster, topic, rows):
                pass
    return Run(rows, cpu_s, correct / rows, idle_cpu_share, memory)


def wait_until_committed(worker, cluster, inputs, rekey=False):
    """Wait for the labels too: a worker that has predicted every row may not have learned any yet."""
    total, committed, memory, last_progress = 2 * inputs.rows, 0, [], time.monotonic()
    progress_of = cluster.routed_progress_of if rekey else cluster.progress_of
    with progress_of(worker.name, inputs) as records_committed:
        while committed < total:
            time.sleep(POLL_S)
            worker.require_alive()
            if (latest := records_committed()) > committed:
                committed, last_progress = latest, time.monotonic()
                memory.append((committed / total, worker.resident_mib()))
            elif time.monotonic() - last_progress > STALL_TIMEOUT_S:
                raise worker.failure(f"stalled after committing {committed:,} of {total:,} records")
    return memory


def one_record_a_row(cluster, topic, rows):
    """Yield each row number and its record, and fail if a row has none or more than one."""
    seen = bytearray(rows)
    for message in cluster.read_all(topic):
        row = int(message.key())
        if seen[row]:
            raise BenchmarkError(f"{topic} holds row {row} twice.")
        seen[row] = True
        yield row, message
    if missing := seen.count(False):
        raise BenchmarkError(f"{topic} lacks {missing:,} of {rows:,} rows.")
