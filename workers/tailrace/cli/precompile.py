"""`python -m tailrace.cli.precompile` fills the cache of compiled code, for an image or a test run."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product

from tailrace.engine.partition import Partition
from tailrace.learners.registry import ENSEMBLES, MODELS
from tailrace.records.partitioner import partitions_of
from tailrace.topology import parse_topology

TREES = ["forest", "hoeffding_tree"]


def compile_models(names: list[str]) -> None:
    for name, task, ensemble in product(names, ("binary", "multiclass", "regression"), ENSEMBLES):
        if task != "regression" or (MODELS[name].regressor and ensemble != "stacking"):
            document = {
                "name": "any",
                "task": task,
                "features": {"topic": "features", "fields": {"a": "number", "b": "category"}},
                "labels": {"topic": "labels", "wait": "1s"},
                "models": {name: name, "second": "mean"},
                "ensemble": ensemble,
                "retrain": {},
            }
            Partition(parse_topology(document)).compile()


def compile_shared() -> None:
    partitions_of([b""], 1)
    compile_models(["mean"])


def precompile() -> None:
    compile_shared()  # First, or both processes would compile it.
    # The trees share no other code with the rest, and take as long.
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(compile_models, [TREES, sorted(MODELS.keys() - TREES)]))


if __name__ == "__main__":
    precompile()
