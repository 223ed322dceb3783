"""A backtest's CPU time beside River's own evaluation, and its memory on ten times the rows.

    python -m benchmarks.backtests DATA_FOLDER

The folder holds flights.csv.gz. Each line is a process of its own, imports and reading included.
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice
from pathlib import Path

from ruamel.yaml import YAML

TOPOLOGY = YAML(typ="safe").load(Path(__file__).parents[1] / "topologies/flights.yaml") | {"models": None}
FIELDS = TOPOLOGY["features"]["fields"]
A_QUARTER = 81_837


def run_river(path):
    """Delayed progressive validation of one adaptive random forest, with the flights' own label delays."""
    from river import evaluate, forest, metrics

    def stream():
        with gzip.open(path, "rt") as file:
            for row in islice(csv.DictReader(file), A_QUARTER):
                latest["at"], latest["known"] = (
                    datetime.fromisoformat(row[name]) for name in ("timestamp", "label_time")
                )
                x = {
                    name: float(row[name]) if kind == "number" else row[name] for name, kind in FIELDS.items()
                }
                yield x, row["target"].lower() in ("1", "true")

    latest = {}
    categories = [name for name, kind in FIELDS.items() if kind == "category"]
    score = evaluate.progressive_val_score(
        stream(),
        forest.ARFClassifier(nominal_attributes=categories, seed=1),
        metrics.LogLoss(),
        moment=lambda x: latest["at"],
        delay=lambda x, y: latest["known"] - latest["at"],
    )
    print(json.dumps({"scored": round(score._mean.n), "metrics": {"log_loss": score.get()}}))


def repeated(path, target, years):
    """The same flights again in each later year."""
    with gzip.open(path, "rt") as file:
        header, rows = file.readline(), file.read()
    with target.open("w") as file:
        file.write(header)
        for year in range(2013, 2013 + years):
            file.write(
                rows.replace("2014-", "NEXT-").replace("2013-", f"{year}-").replace("NEXT-", f"{year + 1}-")
            )
    return target


def measure(title, *arguments):
    process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=subprocess.PIPE)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed.")
    result, megabytes = (
        json.loads(printed),
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    )
    cpu_s, log_loss = usage.ru_utime + usage.ru_stime, result["metrics"]["log_loss"]
    return f"| {title} | {result['scored']:,} | {cpu_s:.1f} | {megabytes:.0f} | {log_loss:.4f} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--river", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    flights = options.folder / "flights.csv.gz"
    if options.river:
        run_river(flights)
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        topology = Path(folder, "flights.yaml")
        topology.write_text(json.dumps(TOPOLOGY))
        backtest = ["tailrace", "backtest", topology, "--json", "--data"]
        river = pool.submit(measure, "River, one ARF", "benchmarks.backtests", options.folder, "--river")
        print("| Run | Rows scored | CPU seconds | Peak MB | Log loss |\n|---|--:|--:|--:|--:|")
        measure("Compiling", *backtest, Path(__file__).parents[1] / "workers/tailrace/data/flights.csv.gz")
        print(measure("Tailrace", *backtest, flights), flush=True)
        print(measure("Tailrace, ten years", *backtest, repeated(flights, Path(folder, "ten.csv"), 10)))
        print(river.result())


if __name__ == "__main__":
    main()
