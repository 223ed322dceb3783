"""Run Tailrace and its peers on one local Kafka broker, and print Markdown tables."""

import argparse
import os
import platform
import sys
from pathlib import Path

from benchmarks.kafka import latency, scaling, startup, throughput
from benchmarks.kafka.backlog import BASELINE_ROWS
from benchmarks.kafka.cluster import Cluster
from benchmarks.kafka.job import Elec2
from benchmarks.kafka.report import Report
from benchmarks.kafka.systems import LATENCY_SYSTEMS, SYSTEMS, Tailrace
from tests.broker import KAFKA_VERSION, BrokerError, exit_on_signals
from tests.shared_broker import SharedBroker

PARTS = {"throughput": throughput, "latency": latency, "scaling": scaling, "startup": startup}


def at_least(minimum):
    def number(text):
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return number


def parse_options():
    systems = list(SYSTEMS | LATENCY_SYSTEMS)
    ours = [name for name, system in SYSTEMS.items() if isinstance(system, Tailrace)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kafka", description=__doc__)
    option = parser.add_argument
    option("data", type=Path, metavar="DATA_FOLDER", help="the folder that holds elec2.csv.gz")
    option("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    option(
        "--systems",
        nargs="+",
        choices=systems,
        default=systems,
        metavar="NAME",
        help=f"for throughput and latency; default: {' '.join(systems)}",
    )
    option("--tailrace", choices=ours, default="tailrace-default", help="the set-up for scaling and start-up")
    option("--rows", type=at_least(5 * BASELINE_ROWS), help="default: a size that suits each system")
    option("--repeats", type=at_least(1), default=3, help="of each part but scaling; default: 3")
    option("--seconds", type=at_least(1), default=5, help="of each latency run; default: 5")
    options = parser.parse_args()
    options.elec2 = options.data / "elec2.csv.gz"
    if not options.elec2.is_file():
        parser.error(f"{options.elec2} does not exist; benchmarks/kafka/README.md describes the file")
    return options


def main():
    options, report = parse_options(), Report()
    exit_on_signals()
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    versions = f"Kafka {KAFKA_VERSION}, Python {platform.python_version()}"
    print(f"{versions}, {machine}, load {os.getloadavg()[0]:.1f} at the start.\n", flush=True)
    os.environ["TAILRACE_TEST_JIT_LEVEL"] = "4"  # Java's default, as on a real cluster.
    broker = SharedBroker.for_this_process()
    try:
        cluster = Cluster(broker.address(), Elec2(options.elec2))
        for part in options.parts:
            PARTS[part].measure(cluster, options, report)
    except BrokerError as error:
        sys.exit(str(error))
    finally:
        broker.stop()
    if report.failed:
        sys.exit(f"No figures for: {', '.join(report.failed)}. The reasons are above.")


if __name__ == "__main__":
    main()
