"""The typed topology: one YAML file that says what to read, join, learn and publish."""

from tailrace.topology.load import load_topology, parse_topology
from tailrace.topology.model import Topology

__all__ = ["Topology", "load_topology", "parse_topology"]
