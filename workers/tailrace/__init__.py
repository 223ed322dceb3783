"""Tailrace keeps machine-learning models learning on Kafka."""
