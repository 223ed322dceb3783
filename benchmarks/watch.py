"""False alarms, detection and cost of the label-free watch: python -m benchmarks.watch [--data FOLDER]"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from tailrace.engine.events import Events
from tailrace.engine.partition import Partition
from tailrace.engine.stages.input_drift.stage import InputDrift
from tailrace.records.decode import Decoder
from tests.streams import NOW_MS, label, raw, row, topology
from tests.watched import DAY_MS, STEADY, columns_of, watched

FIELDS = 20
PACES = {"2,000 rows a day": (2_000, 365), "200,000 rows a day": (200_000, 21)}


def false_alarms(seeds):
    print("| Steady stream | Pace | Windows of a field | Alerts |\n|---|---|--:|--:|")
    for name, make in STEADY.items():
        for pace, (rows_a_day, days) in PACES.items():
            windows = alerts = 0
            for seed in range(seeds):
                rng = np.random.default_rng(seed)
                clocks_ms = np.arange(rows_a_day * days) * DAY_MS // rows_a_day + rng.integers(7 * DAY_MS)
                watch, raised = watched(columns_of(make, rng, clocks_ms, FIELDS), clocks_ms)
                windows += watch.windows * FIELDS
                alerts += sum(alert.figures["count"] for alert in raised)
            print(f"| {name} | {pace} | {windows:,} | {alerts} |", flush=True)


def _missing(share):
    return lambda values, rng: np.where(rng.random(values.shape) < share, np.nan, values)


CHANGES = {
    "Mean moves by 0.5 standard deviations": lambda values, rng: values + 0.5,
    "Mean moves by 1 standard deviation": lambda values, rng: values + 1,
    "Spread triples": lambda values, rng: values * 3,
    "Stuck at its mean": lambda values, rng: values * 0,
    "20% of values go missing": _missing(0.2),
}


def detection(fields=100, before=100_000, after=10_000):
    print("\n| Change to a normal field | Found | Median rows until found |\n|---|--:|--:|")
    clocks_ms = np.arange(before + after) * DAY_MS // 2_000
    for name, change in CHANGES.items():
        delays = []
        for seed in range(fields):
            rng = np.random.default_rng(seed)
            values = rng.normal(size=(len(clocks_ms), 1))
            values[before:] = change(values[before:], rng)
            delays += [alert.step - before for alert in watched(values, clocks_ms)[1] if alert.step > before][
                :1
            ]
        print(f"| {name} | {len(delays)} of {fields} | {np.median(delays) if delays else np.nan:,.0f} |")


def real(folder):
    print("\n| Stream | Rows | Fields | Windows | Alerts | Fields named |\n|---|--:|--:|--:|--:|---|")
    hour_ms = DAY_MS // 24
    for name, step_ms in {"flights": None, "taxis": None, "bike_hourly": hour_ms, "wind": hour_ms,
                          "elec2": hour_ms // 2, "weather": DAY_MS}.items():  # fmt: skip
        frame = pd.read_csv(folder / f"{name}.csv.gz")
        clocks_ms = (
            np.arange(len(frame)) * step_ms
            if step_ms
            else pd.to_datetime(frame["timestamp"]).dt.as_unit("ms").astype("int64").cummax().to_numpy()
        )
        frame = frame.drop(columns=["target", "timestamp", "label_time"], errors="ignore")
        for text in frame.select_dtypes(exclude="number"):
            codes = pd.factorize(frame[text])[0]
            frame[text] = np.where(codes < 0, np.nan, codes)
        watch, alerts = watched(frame.to_numpy(float), clocks_ms, names=list(frame))
        named = Counter(field for alert in alerts for field in alert.figures["fields"])
        listed = ", ".join(f"{field} {count}" for field, count in named.most_common())
        print(f"| {name} | {len(frame):,} | {frame.shape[1]} | {watch.windows} | {len(alerts)} | {listed} |")


def cost(rounds=5, run=4_096):
    """At its worst: rows so far apart in event time that every 500 make a window."""
    print("\n| Fields | Engine with `linear`, µs a row | Watch, µs a row | Share |\n|--:|--:|--:|--:|")
    for fields, rows in ((10, 40_000), (200, 8_000)):
        names, rng = [f"f{j}" for j in range(fields)], np.random.default_rng(0)
        chosen = topology(features={"fields": dict.fromkeys(names, "number")}, models={"linear": "linear"})
        values = rng.normal(size=(rows, fields)).tolist()
        features = [row(i, 1_000 * i, dict(zip(names, x, strict=True))) for i, x in enumerate(values)]
        labels = [label(i, 1_000 * i + 1, x[0] > 0) for i, x in enumerate(values)]
        decoder = Decoder(chosen)
        blocks = decoder.features(raw(features), NOW_MS), decoder.labels(raw(labels), NOW_MS)
        events = Events.interleave(np.arange(2 * rows) % 2 == 1, *blocks)
        runs = [events[start : start + run] for start in range(0, len(events), run)]
        whole, watching = np.min([_seconds(chosen, runs) for _ in range(rounds)], axis=0) * 1e6 / rows
        print(f"| {fields} | {whole - watching:.2f} | {watching:.3f} | {watching / (whole - watching):.1%} |")


def _seconds(chosen, runs):
    partition, watching = Partition(chosen), []
    stage = partition.stages.get(InputDrift)

    def timed(run):
        began = time.thread_time()
        InputDrift.finish(stage, run)
        watching.append(time.thread_time() - began)

    stage.finish = timed
    began = time.thread_time()
    for events in runs:
        partition.apply(events)
    return time.thread_time() - began, sum(watching)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder of real streams, as NAME.csv.gz.")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    false_alarms(options.seeds)
    detection()
    if options.data:
        real(options.data)
    cost()
