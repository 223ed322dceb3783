"""Whether memory, the disk and the journal level off over five million rows."""

from benchmarks.kafka.job import LABEL_DELAY_ROWS
from benchmarks.scale.deployment import Deployment

ROWS, SAMPLES = 5_000_000, 10
# One label in four never comes, so about 110,000 rows wait, most of them on disk.
SETTINGS = {"wait": "15m", "state": {"memory": "16MiB"}, "audit": {"horizon": "10s"}}


def measure(brokers, data, options, report):
    rows, table = int(ROWS * options.share), []
    with Deployment(brokers, data, options.model, **SETTINGS) as run:
        run.send(range(rows), labelled=lambda row: row - LABEL_DELAY_ROWS if row % 4 else -1)
        (worker,) = run.start()

        def sample(share):
            if share >= (len(table) + 1) / SAMPLES:
                figures = (share * rows, worker.resident_mb, run.disk_mb, run.journal_records)
                table.append([f"{figure:,.0f}" for figure in figures])

        run.work_off([worker], sample)
        worker.require(worker.restores == 1, "lost its partitions or a transaction")
        run.require_counts(joined=sum(row % 4 > 0 for row in range(LABEL_DELAY_ROWS, rows)))
    report.table(
        f"Soak: {options.model}", ["Rows", "Resident MB", "Disk MB", "Records in the journal"], table
    )
