"""Measure long waits, many partitions and a soak on one local Kafka broker, and print Markdown tables."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.kafka.job import Elec2
from benchmarks.kafka.report import Report
from benchmarks.scale import partitions, soak, waiting
from tests.broker import BrokerError, exit_on_signals, running_broker

PARTS = {"waiting": waiting, "partitions": partitions, "soak": soak}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER", help="the folder that holds elec2.csv.gz")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    parser.add_argument("--model", choices=("linear", "portfolio"), default="portfolio")
    parser.add_argument("--share", type=float, default=1.0, help="of the rows, for a quick look")
    options, report = parser.parse_args(), Report()
    exit_on_signals()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start.\n", flush=True)
    os.environ["TAILRACE_TEST_JIT_LEVEL"] = "4"
    try:
        with running_broker() as brokers:
            for part in options.parts:
                with report.attempt(part):
                    PARTS[part].measure(brokers, Elec2(options.data / "elec2.csv.gz"), options, report)
    except BrokerError as error:
        sys.exit(str(error))
    if report.failed:
        sys.exit(f"No figures for: {', '.join(report.failed)}. The reasons are above.")


if __name__ == "__main__":
    main()
