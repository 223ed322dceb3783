"""Keeps a regression's prediction within `bounds`."""

import numpy as np

from tailrace.engine.run import StepSpan
from tailrace.engine.stages.stage import Stage


class Bounds(Stage, kind="bounds"):
    pretrains = True

    def on_vote(self, span: StepSpan) -> None:
        assert self.topology.bounds
        served = self.table["served"]
        served[span.predicted_slots] = np.clip(served[span.predicted_slots], *self.topology.bounds)
