"""The trees' caps and snapshots, on streams that keep them splitting, evicting and drifting."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tailrace
from tailrace.learners.tape import Tape
from tailrace.learners.trees import forest
from tailrace.packing import pack, unpack
from tests.learners.playing import bare
from tests.learners.tree_tapes import (
    KINDS,
    NO_NOTES,
    TASKS,
    Stream,
    counts,
    in_band,
    n_bytes,
    n_leaves,
    uniform_numbers,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
each_task = pytest.mark.parametrize("task", TASKS)

TIGHT = {"tree": 0.008, "forest": 0.1}
"""Sizes that leave each tree about ten leaves."""


def restless_stream(task, n_rows=12_000):
    """Stripes on a field that changes every 3,000 rows, with a category and missing values."""
    random = np.random.default_rng(2)
    numbers, codes = random.random((n_rows, 3)), random.integers(-1, 30, (n_rows, 1))
    rows = np.arange(n_rows)
    stripes = (numbers[rows, rows // 3000 % 3] * 7).astype(int) + (codes[:, 0] % 5 == 0)
    numbers[random.random(numbers.shape) < 0.05] = np.nan
    return Stream(task, stripes % (2 if task == "binary" else 3), numbers, codes)


def depths(model):
    """Walk each tree of a snapshot, checking that links and parents agree, and return its leaves' depths."""
    state, found = bare(model.state()), []
    first_leaf = first_branch = 0
    for root, size in zip(state["heads"]["root"], state["heads"]["n_leaves"], strict=True):
        waiting, depth_of_leaf = [(root, -1, 0)] if size else [], {}
        while waiting:
            link, parent, depth = waiting.pop()
            if link < 0:
                assert ~link not in depth_of_leaf
                assert state["leaves"]["parent"][first_leaf + ~link] == parent
                depth_of_leaf[~link] = depth
            else:
                assert link < size - 1
                assert state["branches"]["parent"][first_branch + link] == parent
                waiting += [
                    (child, link, depth + 1) for child in state["branches"]["children"][first_branch + link]
                ]
        assert sorted(depth_of_leaf) == list(range(size))
        found += depth_of_leaf.values()
        first_leaf, first_branch = first_leaf + size, first_branch + max(size - 1, 0)
    return found


@each_kind
@each_task
def test_cuts_placement_and_restores_change_no_bit(kind, task):
    stream = restless_stream(task)
    whole = stream.new_model(kind, max_size=TIGHT[kind])
    expected = stream.play(whole)
    assert counts(whole)["evictions"] > 0
    assert counts(whole)["drifts"] > 0 or kind == "tree"

    random = np.random.default_rng(3)
    model, answers = stream.new_model(kind, max_size=TIGHT[kind]), []
    for rows in np.split(np.arange(12_000), np.sort(random.integers(0, 12_000, 60))):
        places = random.permutation(len(rows))
        lying_at = rows[np.argsort(places)]
        labels = np.column_stack([np.full(len(rows), np.nan), stream.labels[rows]]).ravel()
        tape = Tape(np.repeat(places, 2), labels, stream.numbers[lying_at], stream.categories[lying_at])
        votes = np.full((len(rows), 3, stream.width), 7.0)
        model.play(tape, NO_NOTES, votes, 1)
        answers.append(votes[places, 1])
        assert (votes[:, [0, 2]] == 7).all()

        snapshot = pack(model.state())
        model = stream.new_model(kind, seed=99, max_size=TIGHT[kind])
        model.load(unpack(snapshot))

    assert np.concatenate(answers).tobytes() == expected.tobytes()
    assert pack(model.state()) == pack(whole.state())


def test_the_seed_decides_the_forest():
    stream = restless_stream("binary", 1000)
    first, again, other = (stream.play(stream.new_model("forest", seed=seed))[1:] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_a_snapshot_is_a_copy():
    stream = restless_stream("binary", 2000)
    model = stream.new_model("forest")
    stream.play(model, stop=1000)
    state = bare(model.state())
    before = pack(state)
    stream.play(model, 1000)
    assert pack(state) == before


@each_kind
def test_a_snapshot_holds_only_what_is_in_use(kind):
    stream = restless_stream("binary", 1000)
    model = stream.new_model(kind)
    stream.play(model)
    assert len(pack(model.state())) < n_bytes(model) / 50


@each_kind
@each_task
def test_full_trees_stay_whole_and_within_the_cap(kind, task):
    stream = restless_stream(task)
    model = stream.new_model(kind, max_size=TIGHT[kind])
    for start in range(0, 12_000, 500):
        stream.play(model, start, start + 500)
        assert depths(model)
        assert max(n_leaves(model)) <= model.max_leaves
    assert counts(model)["evictions"] > 0
    assert n_bytes(model) <= TIGHT[kind] * 2**20


@each_task
def test_a_full_tree_regrows_for_a_new_concept(task):
    numbers = uniform_numbers(40_000, 3)
    labels = np.r_[(numbers[:20_000, 0] * 20).astype(int) % 2, in_band(numbers[20_000:, 1])]
    stream = Stream(task, labels, numbers)
    model = stream.new_model("tree", max_size=TIGHT["tree"])
    stream.play(model, stop=20_000)
    assert n_leaves(model) == [model.max_leaves]

    answers = stream.play(model, 20_000)
    assert Stream(task, labels[20_000:]).error(answers, 17_000) < 0.1  # The old tree: about 0.5.


@each_kind
def test_a_rising_feature_cannot_make_a_tree_deep(kind):
    time = np.arange(30_000.0)
    stream = Stream("regression", np.sin(time / 40), np.column_stack([time, np.sin(time / 40 - 0.3)]))
    model = stream.new_model(kind, max_depth=6)
    answers = stream.play(model)
    assert max(depths(model)) == 6
    assert counts(model)["evictions"] > 0
    assert stream.error(answers, 25_000) < 0.2


@each_kind
def test_a_hundred_classes_arrive_one_by_one_within_the_cap(kind):
    random = np.random.default_rng(1)
    labels = np.r_[np.zeros(2000), np.repeat(np.arange(100), 20), random.integers(0, 100, 8000)].astype(int)
    labels[:2000] = random.integers(0, 2, 2000)
    numbers = random.normal(size=(100, 8))[labels] + 0.3 * random.normal(size=(12_000, 8))
    numbers[:2000] = random.normal(size=(2000, 8)) * 0.7 + 0.3 * labels[:2000, None]
    stream = Stream("multiclass", labels, numbers)
    size = {"tree": 0.15, "forest": 2.0}[kind]
    model = stream.new_model(kind, width=2, max_size=size, grace_period=10, delta=0.9)

    borders = [0, *range(2040, 4000, 20), 12_000]
    evicted_by_widening = 0
    for width, start, stop in zip(range(2, 101), borders, borders[1:], strict=False):
        before = counts(model)["evictions"]
        model.widen(width)
        evicted_by_widening += counts(model)["evictions"] - before
        stream.width = width
        answers = stream.play(model, start, stop)
        assert depths(model)
        assert n_bytes(model) <= size * 2**20

    assert evicted_by_widening > 0
    assert (answers[-2000:].argmax(axis=1) == labels[-2000:]).mean() > 0.8


def test_the_table_of_codes_keeps_the_earliest_within_the_cap():
    codes = np.random.default_rng(1).integers(0, 1000, (20_000, 1))
    stream = Stream("multiclass", codes[:, 0] % 2, categories=codes)
    model = stream.new_model("tree", max_size=0.01)
    right = (stream.play(model).argmax(axis=1) == stream.labels)[15_000:]

    n_kept = bare(model.state())["code_counts"].shape[1]
    assert 0 < n_kept < 1000
    assert counts(model)["codes_past_cap"] == (codes >= n_kept).sum()
    assert right[codes[15_000:, 0] < n_kept].mean() > 0.95

    model.widen(10)
    state = bare(model.state())
    assert 0 < state["code_counts"].nbytes + state["code_effects"].nbytes <= 0.01 * 2**20


def test_an_empty_tape_compiles_everything_and_changes_nothing():
    stream = restless_stream("multiclass", 500)
    model = stream.new_model("forest")
    before = pack(model.state())
    stream.play(model, stop=0)
    assert pack(model.state()) == before

    for task in TASKS:
        for kind in KINDS:
            stream = restless_stream(task, 500)
            stream.play(stream.new_model(kind, tau=1))
    assert len(forest.play.signatures) == len(forest.shrink.signatures) == 1


@pytest.mark.parametrize("callee", ["trees/adwin", "trees/leaves", "trees/splits", "numerics"])
def test_editing_a_callee_renews_the_cache(tmp_path, callee):
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(tailrace.__file__).parent, tmp_path / "tailrace", ignore=ignore)

    def name_in_cache():
        def play(): ...

        play.__module__ = forest.__name__
        return runpy.run_path(package / "compiled.py")["kernel"](play).py_func.__qualname__

    before = name_in_cache()
    assert name_in_cache() == before
    with (package / "learners" / f"{callee}.py").open("a") as file:
        file.write("# edited\n")
    assert name_in_cache() != before
