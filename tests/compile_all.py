"""Fills the cache of compiled code before the tests, whose processes would otherwise each compile it all."""

from concurrent.futures import ProcessPoolExecutor

from tailrace.engine.partition import Partition
from tailrace.learners.registry import MODELS
from tests.streams import topology


def compile_models(names):
    for name in names:
        for task in ("binary", "regression") if MODELS[name].regressor else ("binary",):
            Partition(topology(task=task, models={name: name}, retrain={})).compile()


if __name__ == "__main__":
    # The trees share no code with the rest, and take as long.
    with ProcessPoolExecutor(2) as pool:
        list(
            pool.map(
                compile_models,
                [["forest", "hoeffding_tree"], sorted(MODELS.keys() - {"forest", "hoeffding_tree"})],
            )
        )
