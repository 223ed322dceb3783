"""Tries the trainer's models in shadow, and lets those that prove better vote."""
