"""The clocks of the live programs, in one place so that a simulation can replace them."""

import time


def now_ms() -> int:
    """The time of day, as Kafka stamps records with it."""
    return time.time_ns() // 1_000_000


def monotonic() -> float:
    return time.monotonic()


def sleep(seconds: float) -> None:
    time.sleep(seconds)
