"""A pickle of another library's model carries that library's version."""

import pickle

import numpy as np
import pytest
import river
import sklearn
from river.linear_model import LogisticRegression
from sklearn.linear_model import Ridge

from tailrace.learners.pickles import Pickled, loaded, saved
from tailrace.state.format3.pickles import with_libraries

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
