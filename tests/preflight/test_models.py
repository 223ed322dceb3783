import pytest

from tailrace.errors import ConfigError
from tailrace.preflight.models import check_models
from tests.streams import LOGISTIC, topology


def tried(**settings):
    return list(check_models(topology(**settings), None, on_compile=print))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_portfolio_learns_and_restores(task):
    fields = {"a": "number", "c": "category"}
    (found,) = tried(task=task, models=None, features={"fields": fields}, labels={"default": 0})
    assert found.status == "pass"


@pytest.mark.parametrize(
    ("member", "status", "words"),
    [
        ("tests.models.Unpicklable", "fail", "cannot be saved and restored"),
        ({"use": "tests.models.GoesBad", "with": {"after": 0}}, "fail", "fails on most"),
        ("river.naive_bayes.Nothing", "fail", "cannot import"),
        ({"use": "tests.models.RaisesOnce", "with": {"at": 5}}, "warn", "ValueError: a bad update"),
        ("tests.models.Unseeded", "warn", "answers differently once restored"),
        ("tests.models.NoChances", "warn", "as it did untrained"),
    ],
)
def test_a_bad_member_is_named_and_the_others_still_pass(member, status, words):
    bad, good = tried(models={"bad": member, "good": LOGISTIC})
    assert (bad.status, good.status) == (status, "pass")
    assert "bad" in bad.message and words in bad.message


def test_the_ensemble_and_the_detector_are_built_too():
    with pytest.raises(ConfigError, match="drift: unknown name"):
        tried(drift="adwyn")
