"""A backtest's result in words, for a terminal and as a web page."""
