"""An entry in the registry enrols a learner in the shared promises."""

import subprocess
import sys

from river import checks

from tailrace.learners.registry import FAMILIES, MODELS
from tests.learners.playing import REGISTERED, estimator
from tests.learners.promises import Learner, Promises, enrol

UNUSUAL = {
    **{name: {"settings": {"n_models": 3}} for name in ("srp", "oza_bag", "oza_boost")},
    # Small enough to be quick, and to be full for most of a stream.
    "isvm": {"settings": {"max_points": 100}, "n_rows": 1000, "most_error": 0.7},
    "lasvm": {"settings": {"max_points": 100}, "n_rows": 1000, "most_error": 0.7},
    "learn_pp": {"settings": {"n_trees": 2, "n_chunks": 4}, "n_rows": 1600},
    # All six fields count in their distances, and only two say anything about the label.
    "ilvq": {"most_error": 0.6},
    "cluster_and_label": {"most_error": 0.7},
    "label_spreading": {"most_error": 0.7, "n_rows": 2000},
}

pytest_generate_tests = enrol(Learner(name, task, **UNUSUAL.get(name, {})) for name, task in REGISTERED)


class TestPromises(Promises):
    pass


def test_the_shared_base_passes_rivers_checks_in_full():
    checks.check_estimator(estimator("linear", "regression"))


def test_no_two_families_list_one_name():
    assert sorted(name for family in FAMILIES for name in family) == sorted(MODELS)


def test_imports_are_light():
    script = """if True:
        import pkgutil, sys
        from tailrace.learners.registry import MODELS
        assert not {"numba", "river"} & set(sys.modules)
        for entry in MODELS.values():
            for task in entry.tasks if entry.library is None else ():
                pkgutil.resolve_name(entry.path(task))
        assert not {"scipy.stats", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
