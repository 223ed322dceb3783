"""Kafka: settings, topics, the batch transport, transactions, and reading the journal back."""
