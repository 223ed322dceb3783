"""Rows a CPU second, for each system, on a backlog."""

from statistics import median

from benchmarks.kafka.backlog import baseline_run, run_backlog
from benchmarks.kafka.report import progress
from benchmarks.kafka.systems import SYSTEMS

HEADER = ["System", "Rows", "Rows a CPU second", "Range", "Times Quix", "Accuracy", "CPU when idle"]
RIVAL_MODELS = {"quix": "logistic", "quix-forest": "ARF"}


def measure(cluster, options, report):
    baselines, runs, rates = {}, {}, {name: [] for name in options.systems if name in SYSTEMS}
    # Systems take turns, so that a slow spell of the machine falls on them all.
    for repeat in range(options.repeats):
        for name in rates:
            if name in report.failed:
                continue
            system = SYSTEMS[name]
            with report.attempt(name):
                if name not in baselines:
                    baselines[name] = baseline_run(system, cluster)
                runs[name] = run = run_backlog(system, cluster, options.rows or system.rows)
                rates[name].append(1 / run.cpu_s_per_row(baselines[name]))
                progress(
                    f"{name}, run {repeat + 1}: {rates[name][-1]:,.0f} rows a CPU second "
                    f"({run.cpu_s:.2f} s, less a baseline of {baselines[name].cpu_s:.2f} s)"
                )

    medians = {name: median(rates[name]) for name in rates if name not in report.failed}
    rows = [
        [
            SYSTEMS[name].title,
            f"{runs[name].rows:,}",
            f"{rate:,.0f}",
            f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}",
            times_rival(rate, SYSTEMS[name].rival, medians),
            f"{runs[name].accuracy:.1%}",
            f"{baselines[name].idle_cpu_share:.0%}",
        ]
        for name, rate in medians.items()
    ]
    report.table(f"Throughput, median of {options.repeats}", HEADER, rows)


def times_rival(rate, rival, medians):
    return f"{rate / medians[rival]:.1f} ({RIVAL_MODELS[rival]})" if rival in medians else ""
