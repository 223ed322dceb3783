"""Continuously adaptive neural networks for data streams (Gunasekara et al., 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from tailrace.compiled import Ints
from tailrace.learners.neural.blueprint import Blueprint
from tailrace.learners.neural.kit import Kit
from tailrace.learners.neural.memory import Batch
from tailrace.learners.neural.network import Network, optimizer_named
from tailrace.learners.neural.strategies.base import Strategy
from tailrace.learners.neural.tensors import array_of
from tailrace.learners.neural.windows import LossWindows
from tailrace.learners.settings import between, setting, whole

MOST_NETWORKS = 64
DELTA = 0.001


@dataclass(eq=False, kw_only=True)
class Pool(Strategy):
    """Networks of one hidden layer. The one with the lowest recent loss predicts, and only a few learn."""

    optimizers: Sequence[str]
    learning_rates: Sequence[float]
    widths: Sequence[int]
    warmup: int = setting(100, whole, 0, 10**9)
    n_trained: int = setting(2, whole, 1, MOST_NETWORKS)
    skip_below: float = setting(0.0, between, 0, 100)

    counters = ("seen", "turn")

    def __post_init__(self) -> None:
        super().__post_init__()
        lists = (self.optimizers, self.learning_rates, self.widths)
        if not all(isinstance(given, list | tuple) for given in lists):
            raise ValueError("optimizers, learning_rates and widths must be lists.")
        if not all(isinstance(rate, int | float) and 0 <= rate <= 10 for rate in self.learning_rates):
            raise ValueError(f"learning_rates must be numbers from 0 to 10, not {self.learning_rates!r}.")
        self._designs = list(product(*lists))
        if not 1 <= len(self._designs) <= MOST_NETWORKS:
            raise ValueError(
                f"the pool must have from 1 to {MOST_NETWORKS} networks, not {len(self._designs)}."
            )

    def start(self, kit: Kit) -> None:
        self.pool = [
            kit.network(
                number=number,
                network=Blueprint({"use": "perceptron", "with": {"hidden": width}}),
                optimizer=optimizer_named(optimizer),
                learning_rate=rate,
            )
            for number, (optimizer, rate, width) in enumerate(self._designs)
        ]
        super().start(kit)
        self.losses = LossWindows(len(self.pool), DELTA)
        self.parts = {"losses": self.losses, **{str(n): network for n, network in enumerate(self.pool)}}

    def first_network(self) -> Network:
        return self.pool[0]

    def grow(self, n_units: int) -> int:
        return min(network.grow(n_units) for network in self.pool)

    @property
    def best(self) -> int:
        return int(self.losses.means.argmin())

    def learn(self, batch: Batch) -> None:
        x, chosen, losses = self.kit.x(batch), self._chosen(), []
        for n, network in enumerate(self.pool):
            with torch.set_grad_enabled(n in chosen):
                each = self.heads.loss(network(x), batch, "none")
            losses.append(array_of(each))
            if n in chosen and self.skip_below <= losses[-1].mean() < np.inf:
                network.step(each.mean())
        self.losses.update(np.array(losses))
        self.seen: int = self.seen + batch.size

    def _chosen(self) -> set[int]:
        """Half are the best, and the others take turns."""
        if self.seen < self.warmup or self.n_trained >= len(self.pool):
            return set(range(len(self.pool)))
        chosen = set(self.losses.means.argsort(kind="stable")[: -(-self.n_trained // 2)].tolist())
        while len(chosen) < self.n_trained:
            self.turn: int = (self.turn + 1) % len(self.pool)
            chosen.add(self.turn)
        return chosen

    def predict(self, x: Tensor, tasks: Ints) -> Tensor:
        return self.pool[self.best](x)
