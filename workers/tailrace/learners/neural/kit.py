"""What the training loop gives a strategy to work with."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tailrace.learners.neural.heads import Heads
from tailrace.learners.neural.inputs import Inputs
from tailrace.learners.neural.memory import Batch
from tailrace.learners.neural.network import Network, Recipe
from tailrace.parts import Data, Part, Stored


@dataclass
class Kit(Part, kind="kit", version=2):
    inputs: Inputs
    heads: Heads
    recipe: Recipe
    batch_size: int
    no_rows: Batch
    """Shows the shape of a row."""
    has_extractor: bool
    seed: Stored[int]
    offline: bool = False
    """Whether nothing is asked of it until all rows are in, as in a retraining job."""
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        self.rng = np.random.Generator(np.random.SFC64(self.seed))  # Its state is four numbers.

    def x(self, batch: Batch) -> Tensor:
        return self.inputs(batch.numbers, batch.codes)

    def network(
        self, n_inputs: int = 0, n_outputs: int = 0, number: int = 0, raw: bool = False, **recipe: Any
    ) -> Network:
        """Build the member's network, or one that differs from it as given. A `raw` one gives no logits."""
        return Network(
            replace(self.recipe, **recipe),
            n_inputs or self.inputs.width,
            n_outputs or 1 + self.heads.classify,
            self.heads.classify and not raw,
            self.seed + number,
        )

    @property
    def _generator(self) -> Stored[tuple[NDArray[np.uint64], int, int]]:
        state: Any = self.rng.bit_generator.state
        return state["state"]["state"], state["has_uint32"], state["uinteger"]

    @_generator.setter
    def _generator(self, stored: tuple[NDArray[np.uint64], int, int]) -> None:
        words, has_spare, spare = stored
        self.rng.bit_generator.state = {
            "bit_generator": "SFC64",
            "state": {"state": words},
            "has_uint32": has_spare,
            "uinteger": spare,
        }

    @classmethod
    def migrated(cls, data: Data, version: int) -> Data:
        return {"seed": data["seed"], "generator": (data["words"], *data["spare"].tolist())}
