"""One partition's work: merge, join, play, vote, score and watch for drift.

The engine does no I/O and reads no clock. Its outputs depend only on the order of its events.
"""
