"""Recomputes what a topology published from its journal, and compares."""
