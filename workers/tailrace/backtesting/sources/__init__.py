"""Where a backtest's events come from: a file, or the input topics."""
