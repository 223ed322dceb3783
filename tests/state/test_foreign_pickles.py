"""A pickle of another library's model carries that library's version."""

import pickle

import numpy as np
import pytest
import river
import sklearn
from river.linear_model import LogisticRegression
from sklearn.linear_model import Ridge

from tailrace.learners.pickles import Pickled, loaded, saved
from tailrace.models.adapters.river import ImportedModel
from tailrace.models.adapters.unsupervised import UnsupervisedModel
from tailrace.packing import pack, unpack
from tailrace.state.format3.pickles import with_libraries
from tests.learners.released import ours_named_in
from tests.state.recording import opened, stored
from tests.streams import topology

LOOKS_LIKE_RIVERS = {"driver.rating": np.zeros(2), "river.linear_model": "sklearn"}


def test_a_pickle_carries_the_versions_of_the_libraries_that_it_names():
    assert saved(LOOKS_LIKE_RIVERS).libraries == {}
    assert saved([LogisticRegression(), Ridge()]).libraries == {
        "river": river.__version__,
        "scikit-learn": sklearn.__version__,
    }
    assert loaded(saved(Ridge(alpha=3))).alpha == 3


def test_a_pickle_of_another_version_is_not_loaded():
    with pytest.raises(ValueError, match=r"saved under river 0\.1, and this is"):
        loaded(Pickled(b"never read", {"river": "0.1"}))


def test_the_pickles_of_format_3_gain_the_versions_that_it_recorded():
    rivers, scikits, plain = map(pickle.dumps, (LogisticRegression(), Ridge(), LOOKS_LIKE_RIVERS))
    old = {"a": [{"pickle": rivers, "rows": 3}], "b": {"pickle": scikits, "version": "1.0"}}
    assert with_libraries(old | {"c": {"pickle": plain}}, "0.1") == {
        "a": [{"pickle": rivers, "rows": 3, "libraries": {"river": "0.1"}}],
        "b": {"pickle": scikits, "libraries": {"scikit-learn": "1.0"}},
        "c": {"pickle": plain, "libraries": {"river": "0.1"}},
    }


def pickles_in(state):
    if isinstance(state, dict) and isinstance(state.get("pickle"), bytes):
        yield state["pickle"]
    elif isinstance(state, dict | list | tuple):
        for inner in state.values() if isinstance(state, dict) else state:
            yield from pickles_in(inner)


def test_no_pickle_in_a_snapshot_names_a_class_of_ours():
    found = []
    for name in ("3.river", "3.scikit", "3.anomaly"):
        found += pickles_in(opened(stored(name)).state.partition.state())
    assert set().union(*map(ours_named_in, found)) == {"tailrace.learners.unpickled"}


class Fussy(LogisticRegression):
    needs = "a"

    def predict_proba_one(self, x):
        x[self.needs]
        self.intercept += 1
        return super().predict_proba_one(x)


def imported(estimator):
    return ImportedModel(estimator, topology(features={"fields": {"a": "number"}}), {}, [False, True], True)


def test_a_pickle_that_loads_and_then_fails_is_refused(monkeypatch):
    state = unpack(pack(imported(Fussy()).state()))
    monkeypatch.setattr(Fussy, "needs", "an attribute that its new code expects")
    with pytest.raises(ValueError, match=r"fails on a row that it answered when it was saved\. KeyError"):
        imported(Fussy()).load(state)


@pytest.mark.parametrize("needs", ["a", "a field that the made-up row lacks"])
def test_the_trial_neither_changes_nor_loses_a_healthy_model(needs, monkeypatch):
    monkeypatch.setattr(Fussy, "needs", needs)
    live, restored = imported(Fussy(intercept_init=3.0)), imported(Fussy())
    restored.load(unpack(pack(live.state())))
    assert (live.estimator.intercept, restored.estimator.intercept) == (3.0, 3.0)


def test_the_wrapper_that_the_first_release_pickled_around_a_detector_is_opened():
    # The attributes of its `_Unlabelled` after a row, with a string in place of the model.
    wrapper = (
        b"ctailrace.engine.unsupervised.imported\n_Unlabelled\n)\x81"
        b"(Vmodel\nVa detector\nV_task\nVanomaly\nV_has_learned\n\x88db."
    )
    old = {"pickle": wrapper, "rows": 0, "columns": [["a"], [], 1], "seen": []}
    data = UnsupervisedModel.data_of(old)
    assert (pickle.loads(data["pickled"]["pickle"]), data["has_learned"]) == ("a detector", True)
