"""`tailrace run`: one worker."""

from typing import Annotated

import typer

from tailrace.cli.options import Brokers, TopologyPath, open_topology, start_logging

AcceptGap = Annotated[
    bool,
    typer.Option("--accept-gap", help="Go on although input records were deleted before they were read."),
]


def run(path: TopologyPath, brokers: Brokers = None, accept_gap: AcceptGap = False) -> None:
    """Predict, join labels and learn, exactly once. Start more workers to share the partitions."""
    topology = open_topology(path)
    start_logging()

    from tailrace.agents.learning import build_app
    from tailrace.agents.service import serve, start_worker

    worker = start_worker(topology, brokers, accept_gap=accept_gap)
    serve(lambda: build_app(worker))
