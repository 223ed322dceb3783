"""Finds out, before a worker starts, what would stop it or make it learn the wrong thing."""
