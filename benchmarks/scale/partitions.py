"""What a partition costs in memory, and what many inputs or a second worker cost in CPU."""

from statistics import median

from benchmarks.kafka.job import LABEL_DELAY_ROWS
from benchmarks.kafka.report import progress
from benchmarks.scale.deployment import Deployment

ROWS = {"linear": 1_280_000, "portfolio": 640_000}
SETUPS = ((4, 1, 1), (64, 1, 1), (4, 4, 1), (64, 64, 1), (64, 64, 2))
REPEATS = 2
HEADER = ["Inputs", "Partitions", "Workers", "CPU seconds", "Times the row above", "Resident MB", "Peak MB"]


def measure(brokers, data, options, report):
    rows, runs = int(ROWS[options.model] * options.share), {setup: [] for setup in SETUPS}
    for inputs, partitions, count in SETUPS * REPEATS:
        progress(f"{inputs} input partitions, {partitions} of the job, {count} workers")
        with Deployment(brokers, data, options.model, inputs, job_partitions=partitions) as run:
            run.send(range(rows))
            workers = run.start(count)
            cpu_s = run.work_off(workers)
            memory = [max(getattr(worker, name) for worker in workers) for name in ("resident_mb", "peak_mb")]
            run.require_counts(joined=rows - LABEL_DELAY_ROWS)
        runs[inputs, partitions, count].append((cpu_s, *memory))
    table, before_s = [], None
    for setup, own in runs.items():
        cpu_s, resident, peak = map(median, zip(*own, strict=True))
        ratio = f"{cpu_s / before_s:.2f}" if before_s else ""
        table.append([*map(str, setup), f"{cpu_s:.1f}", ratio, f"{resident:.0f}", f"{peak:.0f}"])
        before_s = cpu_s
    report.table(f"Partitions and workers: {options.model}, {rows:,} rows", HEADER, table)
