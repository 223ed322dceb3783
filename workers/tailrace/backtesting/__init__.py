"""Replays history through the live engine, and reports how the topology would have done."""
