"""Tailrace beside its peers on one Kafka broker. README.md explains the method."""
