"""False alarms, detection and cost of `labels_shifted`: python -m benchmarks.label_shifts [--data FOLDER]"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.simulated import replayed, shipped
from examples import clicks, fraud
from tests.shifted import DAY_MS, STEADY, shifts_in

REAL = {
    "binary": ("flights", "elec2", "weather", "adult", "amazon", "shuttle"),
    "multiclass": ("insects", "keystroke"),
    "regression": ("bike_hourly", "bikes_toulouse", "diamonds", "metro", "taxis", "wind"),
}
CHANGES = ((0.24, 0.8), (0.005, 0.99), (0.005, 0.05), (0.005, 0), (0.02, 0.04))
NEW_YORK_NIGHT_MS = 8 * 3_600_000


def jumps(alerts):
    return [alert for alert in alerts if not alert.figures["is_return"]]


def steady(count=5_000_000):
    print(f"| Steady stream of {count:,} labels | Jumps | µs a label |\n|---|--:|--:|")
    for name, (task, make) in STEADY.items():
        labels = make(np.random.default_rng(1), count)
        began = time.thread_time()
        alerts = shifts_in(labels, task)
        print(f"| {name} | {len(jumps(alerts))} | {(time.thread_time() - began) * 1e6 / count:.2f} |")


def detection(seeds=100, before=50_000, during=20_000):
    print("\n| Share that is true | Found | Median labels until then | With just a return after |")
    print("|---|--:|--:|--:|")
    for usual, shifted in CHANGES:
        delays, pairs = [], 0
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            start = before + rng.integers(4_096)
            shares = np.repeat([usual, shifted, usual], [start, during, during])
            alerts = shifts_in(rng.random(len(shares)) < shares)
            delays += [alert.step - start for alert in jumps(alerts) if alert.step > start][:1]
            pairs += [alert.figures["is_return"] for alert in alerts] == [False, True]
        median = f"{np.median(delays):,.0f}" if delays else "none"
        print(f"| {usual:.1%} to {shifted:.1%} | {len(delays)} of {seeds} | {median} | {pairs} |")


def examples(seeds=3):
    print("\n| Backtest | Rows scored | Alerts |\n|---|--:|--:|")
    for name, simulator in (("fraud", fraud), ("clicks", clicks)):
        for seed in range(seeds):
            result, _ = replayed(shipped(name), simulator.simulate(seed=seed))
            alerts = sum(alert["kind"] == "labels_shifted" for alert in result.alerts)
            print(f"| {name}, seed {seed} | {result.scored:,} | {alerts} |", flush=True)


def labels_of(folder, name, task):
    """In the order in which they became known, with those times if the file has any."""
    frame = pd.read_csv(folder / f"{name}.csv.gz")
    clocks_ms = None
    if column := next((column for column in ("label_time", "timestamp") if column in frame), None):
        frame = frame.sort_values(column, kind="stable")
        clocks_ms = pd.to_datetime(frame[column]).dt.as_unit("ms").astype("int64").to_numpy()
    labels = pd.factorize(frame["target"])[0] if task == "multiclass" else frame["target"].to_numpy(float)
    return labels, clocks_ms


def real(folder):
    print("\n| Real stream | Labels | Jumps | Returns |\n|---|--:|--:|--:|")
    for task, names in REAL.items():
        for name in names:
            labels, clocks_ms = labels_of(folder, name, task)
            alerts = shifts_in(labels, task, clocks_ms)
            print(f"| {name} | {len(labels):,} | {len(jumps(alerts))} | {len(alerts) - len(jumps(alerts))} |")


def inverted_days(folder):
    """Each of the year's days in turn, from the tenth."""
    labels, clocks_ms = labels_of(folder, "flights", "binary")
    days = (clocks_ms - NEW_YORK_NIGHT_MS) // DAY_MS
    trials = []
    for day in np.unique(days)[9:365]:
        own = np.flatnonzero(days == day)
        spoiled = labels[: own[-1] + 512].copy()
        spoiled[own] = 1 - spoiled[own]
        found = any(alert.step > own[0] for alert in jumps(shifts_in(spoiled, clocks_ms=clocks_ms)))
        trials.append((spoiled[own].mean(), found))
    shares, found = np.array(trials).T
    print("\n| Inverted day of flights | Found |\n|---|--:|")
    for name, chosen in (("75% true or more", shares >= 0.75), ("Less", shares < 0.75)):
        print(f"| {name} | {found[chosen].sum():.0f} of {chosen.sum()} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder of real streams, as NAME.csv.gz.")
    options = parser.parse_args()
    steady()
    detection()
    if options.data:
        real(options.data)
        inverted_days(options.data)
    examples()
