"""`tailrace rekey`: turns on `rekey` for a topology that has run without it."""

import typer

from tailrace.cli.options import Brokers, TopologyPath, open_topology


def rekey(path: TopologyPath, brokers: Brokers = None) -> None:
    """Carry the state of a stopped topology over to `rekey: true`."""
    topology = open_topology(path)

    from tailrace.agents.admin.switch import Switch

    with Switch.opened(topology, brokers) as job:
        job.to_rekey(typer.echo)
