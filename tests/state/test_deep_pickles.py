"""River's regression trees link a node for each value of a rising feature, and must still be saved."""

import pickle
import sys

import pytest
from river.tree import HoeffdingTreeRegressor
from river.tree.splitter.ebst_splitter import EBSTNode

from tailrace.learners import pickles

DEPTH = 6_000
"""Beyond what the C pickler of Python 3.12 or 3.13 follows."""


def first_node(tree):
    return tree._root.splitters["x"]._root


def deep_tree():
    """As a rising feature leaves it. Learning that many rows would take quadratic time."""
    tree = HoeffdingTreeRegressor()
    tree.learn_one({"x": 0}, 1)
    node = first_node(tree)
    for value in range(1, DEPTH):
        node._right = EBSTNode(value, 1, 1)
        node = node._right
    return tree


def with_a_fixed_limit(model):
    raise RecursionError("maximum recursion depth exceeded while pickling an object")


@pytest.mark.parametrize(
    "dumps", [pickles._dumps_in_c, with_a_fixed_limit], ids=["this Python", "as in 3.12"]
)
def test_a_deep_tree_comes_back_whole(dumps, monkeypatch):
    monkeypatch.setattr(pickles, "_dumps_in_c", dumps)
    limit = sys.getrecursionlimit()
    node = first_node(pickle.loads(pickles.pickled(deep_tree())))

    values = []
    while node:
        values.append(node.att_val)
        node = node._right
    assert values == list(range(DEPTH))
    assert sys.getrecursionlimit() == limit
