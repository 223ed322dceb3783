"""Plays tapes on the models of other libraries."""
