"""Turns rows into a network's input: standardised numbers, then each category one-hot."""

import hashlib
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailrace.compiled import Codes, Floats
from tailrace.learners.neural.blueprint import Blueprint
from tailrace.learners.neural.device import device
from tailrace.learners.neural.kernels import encode, observe
from tailrace.learners.neural.network import built_model
from tailrace.learners.neural.tensors import array_of, tensor_of
from tailrace.learners.scaling import WIDEST_OUTPUT, Scaler
from tailrace.parts import Data, Part, Stored


class Standardiser(Part, kind="standardiser", version=2):
    """It changes only between batches.

    The columns of each of `vectors` share one mean and one deviation, which keeps an image an image.
    """

    _columns: Stored[Scaler]

    @classmethod
    def migrated(cls, data: Data, version: int) -> Data:
        return {"columns": data}

    def __init__(self, n_columns: int, vectors: list[tuple[int, int]], active: bool) -> None:
        self._columns, self._active = Scaler(n_columns), active
        self._vectors = np.array(vectors, np.int64).reshape(-1, 2)
        self.scale = np.array([np.zeros(n_columns), np.full(n_columns, float(not active))])
        self.widest = WIDEST_OUTPUT if active else math.inf

    def observe(self, values: Floats) -> None:
        if self._active:
            observe(values, self._columns.memory, self._vectors, self.scale)

    def _take(self, data: Data) -> None:
        super()._take(data)
        self.observe(np.empty((0, self.scale.shape[1])))


class Extractor(Part, kind="extractor"):
    """A frozen network in front. It gets the numbers unscaled, as it was trained on them elsewhere."""

    _digest: Stored[NDArray[np.uint8]]
    """Its weights never change, and may be many, so a snapshot only identifies them."""

    def __init__(self, blueprint: Blueprint, n_numbers: int) -> None:
        self._model, outputs = built_model(blueprint, seed=0, n_inputs=n_numbers)
        self.n_features, self._device = outputs[0].numel(), device()
        digest = hashlib.sha256()
        for tensor in self._model.tensors().values():
            if tensor.is_floating_point():
                digest.update(array_of(tensor).tobytes())
        self._digest = np.frombuffer(digest.digest(), np.uint8)

    def __call__(self, numbers: Floats) -> Floats:
        with torch.no_grad():
            x = tensor_of(np.nan_to_num(numbers).astype(np.float32), self._device)
            return array_of(self._model(x, training=False).reshape(len(x), -1).double())

    def _take(self, data: Data) -> None:
        if not np.array_equal(data["digest"], self._digest):
            raise ValueError("the extractor's weights are not those that the member learned on")


class Inputs:
    def __init__(self, standardiser: Standardiser, n_numbers: int, n_categories: int, n_codes: int) -> None:
        self.standardiser, self._n_codes, self._device = standardiser, n_codes, device()
        self.width = max(n_numbers + n_categories * n_codes, 1)

    def __call__(self, numbers: Floats, codes: Codes, n_rows: int = 0) -> Tensor:
        """The rows are repeated to make `n_rows`."""
        scale, widest = self.standardiser.scale, self.standardiser.widest
        x = torch.from_numpy(encode(numbers, codes, scale, widest, self._n_codes, n_rows or len(numbers)))
        return x if self._device == "cpu" else x.to(self._device)
