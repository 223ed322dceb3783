"""`tailrace run`: one worker."""

from typing import Annotated

import typer

from tailrace.cli.monitored import monitored
from tailrace.cli.options import Brokers, Logs, Metrics, TopologyPath
from tailrace.monitoring.logs import LogFormat

AcceptGap = Annotated[
    bool,
    typer.Option("--accept-gap", help="Go on although input records were deleted before they were read."),
]


def run(
    path: TopologyPath,
    brokers: Brokers = None,
    accept_gap: AcceptGap = False,
    metrics: Metrics = None,
    log_format: Logs = LogFormat.text,
) -> None:
    """Predict, join labels and learn, exactly once. Start more workers to share the partitions."""
    with monitored(path, "worker", metrics, log_format) as (topology, monitor):
        from tailrace.agents.worker.app import build_app
        from tailrace.agents.worker.service import serve, start_worker

        worker = start_worker(topology, brokers, accept_gap=accept_gap)
        serve(lambda: build_app(worker, monitor=monitor))
