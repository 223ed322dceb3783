"""What `run` and `trainer` share: a log from the first line to the last, and an endpoint from the start."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tailrace.cli.options import open_topology
from tailrace.errors import TailraceError
from tailrace.monitoring.logs import LogFormat, start_logging

if TYPE_CHECKING:
    from tailrace.monitoring.monitor import Monitor
    from tailrace.topology import Topology

log = logging.getLogger(__name__)


@contextmanager
def monitored(
    path: Path, role: str, address: str | None, log_format: LogFormat
) -> Iterator[tuple["Topology", "Monitor"]]:
    from tailrace.monitoring.endpoint import open_endpoint
    from tailrace.monitoring.monitor import Monitor

    start_logging(log_format)
    try:
        topology = open_topology(path)
        start_logging(log_format, topology.name)
        monitor = Monitor(topology.name, role)
        open_endpoint(address, monitor)
        yield topology, monitor
    except TailraceError as error:
        if log_format == LogFormat.text:
            raise
        log.error("%s", error)
        raise typer.Exit(1) from None
    except Exception:
        log.exception("Stopped by an unexpected error")
        raise typer.Exit(1) from None
