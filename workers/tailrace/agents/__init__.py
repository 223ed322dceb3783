"""The live driver of the engine: a Faust app on the batch transport.

`TAILRACE_TOPOLOGY=T.yaml faust -A tailrace.agents worker` runs the same app as `tailrace run T.yaml`.
"""

import functools
import os
from pathlib import Path
from typing import Any


def __getattr__(name: str) -> Any:
    """Build `app` when Faust asks for it, so that importing starts nothing."""
    if name != "app":
        raise AttributeError(name)
    return _app_from_environment()


@functools.cache
def _app_from_environment() -> Any:
    from tailrace.errors import TailraceError
    from tailrace.repeatable import fix_hash_seed

    if "TAILRACE_TOPOLOGY" not in os.environ:
        raise SystemExit("error: set TAILRACE_TOPOLOGY to the path of a topology file.")
    fix_hash_seed()

    from tailrace.monitoring.endpoint import open_endpoint
    from tailrace.monitoring.logs import LogFormat, start_logging
    from tailrace.monitoring.monitor import Monitor
    from tailrace.topology.load import open_topology

    log_format = (os.environ.get("TAILRACE_LOG_FORMAT") or "text").lower()
    if log_format not in list(LogFormat):
        raise SystemExit(f"error: TAILRACE_LOG_FORMAT is {log_format!r}. Use text or json.")
    try:
        topology = open_topology(Path(os.environ["TAILRACE_TOPOLOGY"]))
        # The root logger is Faust's to set up.
        start_logging(LogFormat(log_format), topology.name, logger="tailrace")
        monitor = Monitor(topology.name, "worker")
        open_endpoint(os.environ.get("TAILRACE_METRICS") or None, monitor)

        from tailrace.agents.worker.app import build_app
        from tailrace.agents.worker.service import start_worker

        return build_app(start_worker(topology, owns_process=True), monitor=monitor)
    except TailraceError as error:
        raise SystemExit(f"error: {error}") from None
