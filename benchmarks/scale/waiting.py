"""Memory, speed and restores with one million and with ten million waiting rows."""

import random
import shutil

from benchmarks.kafka.job import LABEL_DELAY_ROWS
from benchmarks.kafka.report import progress
from benchmarks.scale.deployment import Deployment

SIZES = (1_000_000, 10_000_000)
STEADY_ROWS = {"linear": 800_000, "portfolio": 300_000}
HEADER = [
    *("Waiting rows", "CPU s to predict them", "Rows a CPU s, labels at random", "Of the usual"),
    *("Peak MB", "Disk MB", "Restore s, disk kept", "Restore s, no disk"),
]


def measure(brokers, data, options, report):
    steady = int(STEADY_ROWS[options.model] * options.share)
    table = [["48", "", f"{(usual := usual_speed(brokers, data, options.model, steady)):,.0f}", *[""] * 5]]
    for size in (int(size * options.share) for size in SIZES):
        progress(f"{size:,} waiting rows")
        with Deployment(brokers, data, options.model) as run:
            run.send(range(size), labelled=lambda row: -1)
            workers = run.start()
            fill_s, peaks = run.work_off(workers), [workers[0].peak_mb]
            workers[0].require(workers[0].restores == 1, "lost its partitions or a transaction")
            workers[0].kill()
            # The worst case: no two labels in a row are for the same page.
            chosen = random.Random(0).sample(range(size), steady)
            run.send(range(size, size + steady), labelled=lambda row, c=chosen, s=size: c[row - s])

            workers = run.start()
            kept_s = restore_s(workers[0])
            speed = steady / run.work_off(workers)
            peaks.append(workers[0].peak_mb)
            disk_mb = run.disk_mb
            run.require_counts(waiting=size, joined=steady)
            shutil.rmtree(run.disk)
            (worker,) = run.start()
            lost_s = restore_s(worker)
            peaks.append(worker.peak_mb)
        cells = (
            f"{speed:,.0f}",
            f"{speed / usual:.2f}",
            f"{max(peaks):.0f}",
            f"{disk_mb:,.0f}",
            kept_s,
            lost_s,
        )
        table.append([f"{size:,}", f"{fill_s:.1f}", *cells])
        progress(f"{table[-1]}, peaks {peaks}")
    report.table(f"Long waits: {options.model}", HEADER, table)


def usual_speed(brokers, data, model, rows):
    with Deployment(brokers, data, model) as run:
        run.send(range(rows))
        workers = run.start()
        restore_s(workers[0])
        cpu_s = run.work_off(workers)
        run.require_counts(joined=rows - LABEL_DELAY_ROWS)
    return rows / cpu_s


def restore_s(worker):
    return worker.wait_for(r"restored in ([\d.]+) s")[1]
