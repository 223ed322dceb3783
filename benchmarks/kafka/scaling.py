"""Whether ten times the rows costs ten times the CPU, and whether memory levels off."""

from benchmarks.kafka.backlog import baseline_run, run_backlog
from benchmarks.kafka.report import progress
from benchmarks.kafka.systems import SYSTEMS

DEFAULT_ROWS = 200_000
SHARES = [0.1, 0.25, 0.5, 0.75, 1.0]
HEADER = ["Rows", "CPU seconds", "Times the first", *(f"MiB at {share:.0%}" for share in SHARES), "Peak MiB"]


def measure(cluster, options, report):
    name, rows = options.tailrace, options.rows or DEFAULT_ROWS
    system = SYSTEMS[name]
    with report.attempt(f"{name} (scaling)"):
        progress(f"{name}: {rows:,} rows, then {10 * rows:,}")
        baseline = baseline_run(system, cluster)
        runs = [run_backlog(system, cluster, size) for size in (rows, 10 * rows)]
        costs_s = [run.cpu_s_per_row(baseline) * run.rows for run in runs]
        table = [
            [f"{run.rows:,}", f"{cost_s:.1f}", f"{cost_s / costs_s[0]:.1f}", *memory_cells(run.memory)]
            for run, cost_s in zip(runs, costs_s, strict=True)
        ]
        report.table(f"Scaling: {system.title}", HEADER, table)


def memory_cells(samples):
    along_the_run = [next(mib for done, mib in samples if done >= share) for share in SHARES]
    return [f"{mib:.0f}" for mib in [*along_the_run, max(mib for _, mib in samples)]]
