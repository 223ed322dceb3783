"""Trees that draw their nodes from one pool, and hand back whole subtrees.

A link names a branch by its index and a leaf by `~index`, as in `arrays`. The pool deals only in the indices
of leaves: what a leaf holds is up to the learner.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tailrace.compiled import Floats, Ints, helper, subroutine
from tailrace.learners.steps import StepModel, Steps
from tailrace.learners.trees.arrays import LEFT, RIGHT, Records, record_type
from tailrace.learners.trees.storage import restore, save
from tailrace.learners.trees.structure import side_of
from tailrace.parts import Data

BRANCHES, LEAVES = 0, 1
RELEASED = -1
"""The column of a branch that is back in the pool."""

FORK = record_type(cut="f8", column="i8", children=("i8", 2), missing_side="i1", by_code="?")
HEAD = record_type(root="i8", n_leaves="i8")  # no leaves: the tree is not in use
STOCK = record_type(n_made="i8", n_spare="i8")


class Pool(NamedTuple):
    heads: Annotated[Records, HEAD]
    """[tree]"""
    branches: Annotated[Records, FORK]
    """[branch]"""
    stock: Annotated[Records, STOCK]
    """[BRANCHES or LEAVES]"""
    spare: Ints
    """[BRANCHES or LEAVES, place]: stacks of what was handed back."""


def new_pool(n_trees: int, n_leaves: int) -> Pool:
    return Pool(
        np.zeros(n_trees, HEAD),
        np.zeros(n_leaves, FORK),
        np.zeros(2, STOCK),
        np.zeros((2, n_leaves), np.int64),
    )


def columns_of(steps: Steps) -> Floats:
    """Return [step, column]: the numbers, then the codes."""
    return np.ascontiguousarray(np.hstack([steps.values, steps.codes]))


@helper
def _take(pool: Pool, kind: int) -> int:
    stock = pool.stock[kind]
    if stock["n_spare"]:
        stock["n_spare"] -= 1
        return int(pool.spare[kind, stock["n_spare"]])
    stock["n_made"] += 1
    return int(stock["n_made"] - 1)


@helper
def _hand_back(pool: Pool, link: int) -> None:
    kind = LEAVES if link < 0 else BRANCHES
    pool.spare[kind, pool.stock[kind]["n_spare"]] = ~link if link < 0 else link
    pool.stock[kind]["n_spare"] += 1


@subroutine
def sow(pool: Pool, tree: int) -> int:
    """Start a tree that is not in use, and return its one leaf. That holds leftovers, like any new leaf."""
    leaf = _take(pool, LEAVES)
    pool.heads[tree]["root"] = ~leaf
    pool.heads[tree]["n_leaves"] = 1
    return leaf


@subroutine
def relink(pool: Pool, tree: int, columns: Floats, old: int, new: int) -> None:
    """Replace a link that lies on the row's path."""
    link = pool.heads[tree]["root"]
    if link == old:
        pool.heads[tree]["root"] = new
    while link != old:
        children, side = pool.branches[link]["children"], side_of(pool.branches[link], columns)
        link = children[side]
        if link == old:
            children[side] = new


@subroutine
def fork(pool: Pool, tree: int, leaf: int, columns: Floats) -> int:
    """Put a new branch in the place of the row's leaf, with that leaf on its left and a new one beside."""
    branch = _take(pool, BRANCHES)
    relink(pool, tree, columns, ~leaf, branch)
    pool.branches[branch]["children"][LEFT] = ~leaf
    pool.branches[branch]["children"][RIGHT] = ~_take(pool, LEAVES)
    pool.heads[tree]["n_leaves"] += 1
    return branch


@subroutine
def release(pool: Pool, tree: int, link: int) -> None:
    """Hand back a link of the tree and all below it. The stack of spare branches serves as the work list."""
    done, n_spare_leaves = pool.stock[BRANCHES]["n_spare"], pool.stock[LEAVES]["n_spare"]
    _hand_back(pool, link)
    while done < pool.stock[BRANCHES]["n_spare"]:
        branch = pool.branches[pool.spare[BRANCHES, done]]
        branch["column"] = RELEASED
        for side in range(2):
            _hand_back(pool, branch["children"][side])
        done += 1
    pool.heads[tree]["n_leaves"] -= pool.stock[LEAVES]["n_spare"] - n_spare_leaves


class PooledState(StepModel):
    """Only the nodes that were ever used are saved."""

    pool: Pool

    def _arrays(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arrays whose first axis is the leaf, and the others."""
        raise NotImplementedError

    def _data(self) -> Data:
        (by_leaf, whole), pool = self._arrays(), self.pool
        n_branches, n_leaves = pool.stock["n_made"]
        in_use = pool._replace(branches=pool.branches[:n_branches], spare=pool.spare[:, :n_leaves])
        arrays = in_use._asdict() | whole | {name: array[:n_leaves] for name, array in by_leaf.items()}
        return {name: save(array) for name, array in arrays.items()}

    def _take(self, data: Data) -> None:
        by_leaf, whole = self._arrays()
        for name, array in (self.pool._asdict() | whole | by_leaf).items():
            restore(array, data[name])
