"""Finds concept drift in the served loss, and acts on it."""
