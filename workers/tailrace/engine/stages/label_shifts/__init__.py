"""Alerts when the labels' own distribution jumps."""
