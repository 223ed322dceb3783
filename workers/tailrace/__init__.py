"""Tailrace keeps machine-learning models learning on Kafka."""

from typing import TYPE_CHECKING, Any

from tailrace.kernel_cache import ensure_kernel_cache

if TYPE_CHECKING:
    from tailrace.backtesting.api import backtest

__all__ = ["backtest"]

ensure_kernel_cache()


def __getattr__(name: str) -> Any:
    """Every command imports this package, so it loads nothing until it is asked."""
    if name != "backtest":
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    from tailrace.backtesting.api import backtest

    return backtest


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
