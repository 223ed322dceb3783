"""Alerts when rows gather where no labelled row lies."""
