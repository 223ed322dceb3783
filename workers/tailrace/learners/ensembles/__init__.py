"""Ways to turn the members' votes into one prediction."""

from tailrace.learners.ensembles.stacking import Stacking
from tailrace.learners.ensembles.weighted import Weighted

__all__ = ["Stacking", "Weighted"]
