"""The rekeying agent. It has a consumer group of its own, and so its own Faust app inside the worker's."""

from tailrace.agents.batch_app import App, batch_app
from tailrace.agents.rekey.rekeyer import Rekeyer
from tailrace.agents.worker.worker import Worker
from tailrace.monitoring.monitor import Monitor


def add_rekeying(app: App, worker: Worker, monitor: Monitor | None) -> None:
    """It starts and stops with the app, and its failure is the app's."""
    rekeyer = Rekeyer(worker.topology, worker.settings, worker.partition_count)
    routing = batch_app(worker.topology.rekey_group, "rekey", rekeyer, monitor, None)
    routing.finalize()
    app.add_dependency(routing)
