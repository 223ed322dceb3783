"""Joins labels to rows by id, and says in what order to predict and learn.

It never looks at a feature or an answer. `rules` says what each event does, and `hold` when a wait may end.
"""

from tailrace.engine.join.join import LEDGERS, Join, Plan

__all__ = ["LEDGERS", "Join", "Plan"]
