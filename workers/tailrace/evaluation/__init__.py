"""Measures of how good the answers were."""
