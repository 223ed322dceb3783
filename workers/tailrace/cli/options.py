"""Arguments that several commands take."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tailrace.topology import Topology

TopologyPath = Annotated[
    Path, typer.Argument(metavar="TOPOLOGY", help="A topology file.", show_default=False)
]
Brokers = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Kafka's address. Default: the topology's bootstrap.servers."),
]
Delay = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Row i's label arrives just before row i+N, whatever its time."),
]
MOST_PARTITIONS = 1_024


def open_topology(path: Path) -> "Topology":
    from tailrace.topology import load

    return load.open_topology(path)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tailrace").setLevel(logging.INFO)
