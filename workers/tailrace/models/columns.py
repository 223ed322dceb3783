"""The models' inputs as columns of a table, as a tape, and as the dicts that River's models take."""

from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.learners.bags import BAG_COLUMNS, bag_of
from tailrace.learners.tape import Layout, Span, Tape
from tailrace.models.table import Table
from tailrace.models.vocabulary import Tokens, bucket
from tailrace.topology.features import Features

INPUTS = ("numbers", "categories", "hashes")


def shape_inputs(table: Table, features: Features) -> None:
    table.shape("numbers", np.float64, len(features.numbers))
    table.shape("categories", np.int32, len(features.categories))
    table.shape("hashes", np.int32, len(features.hashes))


def tape_of(table: Table, slots: Ints, labels: Floats) -> Tape:
    return Tape(slots, labels, table["numbers"], table["categories"], table["hashes"])


def layout_of(task: Any, features: Features) -> Layout:
    numbers, categories = tuple(features.numbers), tuple(features.categories)
    vectors = features.of_type("vector").items()
    return Layout(
        task,
        len(numbers),
        len(categories),
        features.max_categories,
        number_names=numbers,
        category_names=categories,
        vectors=tuple(Span(name, numbers.index(f"{name}[0]"), kind.axes) for name, kind in vectors),
        n_hashes=len(features.hashes),
        bucketed=tuple(map(categories.index, features.of_type("hashed"))),
    )


class TokenNames:
    """Gives a model that takes dicts each token as `FIELD_#BUCKET: 1`, so its weights are bounded too."""

    def __init__(self, features: Features) -> None:
        self._buckets, hashes = features.max_categories, features.hashes
        self._spans = {
            name: slice(start := hashes.index(f"{name}[0]"), start + kind.most_hashes)
            for name, kind in features.of_type("tokens").items()
        }

    def added(self, inputs: list[dict[str, Any]], tape: Tape) -> list[dict[str, Any]]:
        """`inputs` has a dict for each of the tape's steps."""
        for name, span in self._spans.items():
            for x, hashes in zip(inputs, tape.hashes[tape.rows, span].tolist(), strict=True):
                x |= {f"{name}_{bucket(hashed, self._buckets)}": 1 for hashed in hashes if hashed >= 0}
        return inputs


class TokenBags:
    """Gives a model that takes a matrix each `tokens` field as `BAG_COLUMNS` columns of 0 and 1."""

    def __init__(self, features: Features | None = None) -> None:
        self._fields: dict[int, Tokens] = {}
        if features:
            for name, kind in features.of_type("tokens").items():
                self._fields[features.categories.index(name)] = Tokens(name, 1, kind.most_hashes)

    def of(self, texts: Any) -> list[Floats]:
        """Takes [category field][row]."""
        return [bag_of(tokens.hashes(list(texts[j])), BAG_COLUMNS) for j, tokens in self._fields.items()]
