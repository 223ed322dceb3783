"""Alerts when inputs or predictions move, with no need of labels."""
