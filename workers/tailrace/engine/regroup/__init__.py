"""Makes one partition out of shares of several, for `repartition`: a split, a merge, or both at once."""

from tailrace.engine.regroup.choice import best_scoring
from tailrace.engine.regroup.partition import Share, regrouped
from tailrace.engine.regroup.waiting import IsOwn

__all__ = ["IsOwn", "Share", "best_scoring", "regrouped"]
