"""`tailrace clusters`: the macro-clusters of a running topology."""

from typing import Annotated

import typer

from tailrace.cli.options import Brokers, TopologyPath, open_topology
from tailrace.cli.progress import note
from tailrace.errors import ClusterError, ConfigError


def clusters(
    path: TopologyPath,
    brokers: Brokers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each cluster.")] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3_600, help="How long to wait for the workers.")
    ] = 15,
) -> None:
    """Have the workers publish their macro-clusters now, and show them."""
    topology = open_topology(path)
    if topology.task != "clustering":
        raise ConfigError(f"{path}: only a clustering task has clusters, and this one is {topology.task}.")
    if "clusters" not in topology.output_topics:
        raise ConfigError(f"{path}: outputs.clusters is off, so the workers have nowhere to answer.")

    import orjson
    from rich.console import Console

    from tailrace.agents.admin.operator import operator
    from tailrace.backtesting.report.terminal import captioned
    from tailrace.backtesting.unsupervised.words import clusters_grid

    with operator(topology, brokers) as operate:
        answers = operate.clusters(timeout)
    found = [record for answer in answers.values() for record in answer if record["clusters"]]
    for record in found if as_json else ():
        typer.echo(orjson.dumps(record))
    if found and not as_json:
        Console().print(captioned(clusters_grid(found)))
    if cold := [number for number, answer in answers.items() if not answer[0]["clusters"]]:
        note(f"Too few rows have come for any cluster in the partitions {cold}.")
    if silent := sorted(set(range(operate.partitions)) - answers.keys()):
        raise ClusterError(
            f"The partitions {silent} did not answer within {timeout} s. `tailrace status` shows if they "
            f"have a worker. Their answers will still go to {topology.output_topics['clusters']}."
        )
