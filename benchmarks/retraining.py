"""What splitting a stream costs, and how much of it retraining wins back.

    python -m benchmarks.retraining DATA_FOLDER [--only NAME …]

The folder holds flights.csv.gz. Each line is a `tailrace backtest` of its first 100,000 rows with their
real label delays, the default portfolio and five minutes of training latency.
"""

import argparse
import gzip
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, repeat
from pathlib import Path

from ruamel.yaml import YAML
from typer.testing import CliRunner

from tailrace.cli import app

ROWS = 100_000
FLIGHTS = Path(__file__).parents[1] / "topologies/flights.yaml"
RUNS = {
    "1": (1, "off", "No retraining"),
    "4": (4, "off", "No retraining"),
    "16": (16, "off", "No retraining"),
    "default": (16, {}, "`retrain: {}`"),
    "boosting": (16, {"share_errors": False}, "Boosted trees alone"),
    "errors": (16, {"every": "off"}, "Shared errors alone"),
    "portfolio": (
        16,
        {"candidates": {"portfolio": "portfolio"}},
        "The portfolio as the candidate, with shared errors",
    ),
}


def measure(name, data):
    partitions, retrain, title = RUNS[name]
    path = data.with_name(f"{name}.yaml")
    path.write_text(json.dumps(YAML(typ="safe").load(FLIGHTS) | {"models": None, "retrain": retrain}))
    began = time.process_time()
    command = [
        "backtest",
        path,
        "--data",
        data,
        "--partitions",
        partitions,
        "--training-latency",
        "5m",
        "--jobs",
        "1",
        "--json",
    ]
    result = json.loads(CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout)
    assert result["scored"] == ROWS
    auc, retraining = result["metrics"]["roc_auc"], result["retraining"]
    gain = f"{auc - retraining['without']['roc_auc']:+.4f}" if retraining else ""
    jobs = retraining["jobs"] if retraining else ""
    return f"| {partitions} | {title} | {auc:.4f} | {gain} | {jobs} | {time.process_time() - began:.0f} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    print("| Partitions | Set-up | ROC AUC | Won back | Jobs | CPU seconds |\n|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2) as pool:
        data = Path(folder, "flights.csv")
        with gzip.open(options.folder / "flights.csv.gz") as source:
            data.write_bytes(b"".join(islice(source, ROWS + 1)))
        for line in pool.map(measure, options.only, repeat(data)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
