"""Spares a process of our own the garbage collections that would find nothing."""

import atexit
import gc


def collect_less() -> None:
    # Imports and batches make many containers and few cycles.
    gc.set_threshold(200_000)
    atexit.register(_collect_for_the_last_time)


def _collect_for_the_last_time() -> None:
    """Python would walk the libraries' objects several more times on its way out, for most of a second."""
    gc.collect()
    gc.freeze()
