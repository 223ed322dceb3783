"""A worker plays an empty tape before it joins the group. Nothing may be left to compile after that."""

import gc
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

import tailrace
from tailrace.learners.ensembles import Stacking, Weighted
from tailrace.learners.registry import MODELS
from tailrace.learners.tape import Tape
from tests.learners.playing import REGISTERED, TASKS, estimator, make_stream, play, serve

COMPILED = [(name, task) for name, task in REGISTERED if MODELS[name].library is None and task in TASKS]


def compiled_kernels() -> set[str]:
    return {
        f"{each.py_func.__module__}.{each.__name__}{signature}"
        for each in gc.get_objects()
        if issubclass(type(each), Dispatcher)
        for signature in each.signatures
    }


def makers(name, stream):
    make_model = partial(estimator(name, stream.task).new_model, stream.layout)
    cls = Weighted if stream.task == "regression" else Stacking
    return make_model, partial(cls, stream.layout, make_model().sub_models)


def kernels_before_and_after_the_first_rows() -> tuple[set[str], set[str]]:
    for name, task in COMPILED:
        stream = make_stream(task, n_rows=4)
        model, ensemble = (make() for make in makers(name, stream))
        tape = Tape(np.zeros(0, np.int64), np.zeros(0), stream.numbers, stream.categories)
        n_sub_models, width = len(model.sub_models), stream.layout.first_width
        votes = np.zeros((4, n_sub_models + 1, width))
        model.play(tape, np.zeros((4, model.note_width), np.float32), votes, 0)
        notes = np.zeros((4, ensemble.note_width), np.float32)
        ensemble.play(tape, notes, votes, np.zeros((4, width)), np.zeros((4, n_sub_models)))
    before = compiled_kernels()

    for name, task in COMPILED:
        # Arrays with no column or with one are where NumPy may choose another memory order.
        for n_numbers, n_categories, size in [(0, 0, 7), (1, 1, 7), (0, 1, 7), (1, 0, 7), (3, 2, 1)]:
            stream = make_stream(task, n_rows=20, n_numbers=n_numbers, n_categories=n_categories)
            make_model, make_ensemble = makers(name, stream)
            votes = play(make_model, stream, size=size, restore_every=5)
            serve(make_ensemble, stream, np.ascontiguousarray(votes), size=size, restore_every=5)
    return before, compiled_kernels()


def test_an_empty_tape_compiles_everything():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        before, after = fresh_process.submit(kernels_before_and_after_the_first_rows).result()
    assert before
    assert after == before


def test_compiled_code_imports_in_the_way_that_the_cache_follows():
    """After `from package import module`, an edit to that module would leave stale kernels in the cache."""
    root = Path(tailrace.__file__).parent
    for path in (root / "learners").rglob("*.py"):
        source = path.read_text()
        if re.search(r"^@(kernel|lean_kernel|helper|subroutine)$", source, re.MULTILINE):
            for name in re.findall(r"^from tailrace\.([\w.]+) import", source, re.MULTILINE):
                assert root.joinpath(*name.split(".")).with_suffix(".py").is_file(), f"{path} imports {name}"
