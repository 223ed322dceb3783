"""`tailrace trainer`: serves retraining requests on Ray."""

from importlib.util import find_spec
from typing import Annotated

import typer

from tailrace.cli.monitored import monitored
from tailrace.cli.options import Brokers, Logs, Metrics, TopologyPath
from tailrace.errors import ConfigError
from tailrace.monitoring.logs import LogFormat

RayAddress = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="A Ray cluster to join. Default: start Ray here, on loopback."),
]


def trainer(
    path: TopologyPath,
    brokers: Brokers = None,
    ray_address: RayAddress = None,
    metrics: Metrics = None,
    log_format: Logs = LogFormat.text,
) -> None:
    """Retrain on the examples of all partitions, and promote what proves better."""
    with monitored(path, "trainer", metrics, log_format) as (topology, monitor):
        if topology.retrain is None:
            raise ConfigError(f"{path}: has no retrain block. `retrain: {{}}` gives the defaults.")
        if topology.retrain.gpu and not ray_address:
            raise ConfigError(f"{path}: retrain.gpu needs --ray-address: a Ray started here has no GPUs.")
        if not (find_spec("ray") and find_spec("psutil")):
            raise ConfigError("The trainer needs Ray. In Tailrace's folder, run: pip install '.[ray]'")

        from tailrace.agents.trainer.app import build_app, start_trainer
        from tailrace.agents.worker.service import serve

        started = start_trainer(topology, topology.retrain, brokers, ray_address)
        serve(lambda: build_app(started, monitor))
