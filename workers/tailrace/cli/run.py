"""`tailrace run`: one worker."""

from tailrace.cli.options import Brokers, TopologyPath, open_topology


def run(path: TopologyPath, brokers: Brokers = None) -> None:
    """Predict, join labels and learn, exactly once. Start more workers to share the partitions."""
    topology = open_topology(path)

    from tailrace.agents.service import serve

    serve(topology, brokers)
