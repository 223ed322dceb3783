"""The jobs' settings, in a model that is retrained from the examples."""

import numpy as np
import pytest

from tailrace.models.examples import ExampleSet
from tailrace.models.retrained.storage import to_bytes
from tailrace.topology.sections import Step
from tailrace.training.candidates import Choice, build
from tests.streams import topology

FIELDS = {"fields": {"a": "number", "site": "category"}}


def retrained(truth, sites, **settings):
    chosen, times = topology(features=FIELDS, **settings), 10 * np.arange(len(truth))
    model = build(chosen, Choice("m", [Step(use="ftrl")], False))
    model.fit(ExampleSet.of(chosen, times, times, {"a": [0] * len(truth), "site": sites}, truth))
    return model


@pytest.mark.parametrize("labels", [{"sample_negatives": 0.2}, {"default": False, "early": True}])
def test_its_probabilities_are_corrected_as_the_members_are(labels):
    truth = (np.random.default_rng(0).random(20_000) < 0.2).tolist()
    model = retrained(truth, ["x"] * len(truth), labels=labels)
    assert model._predict(np.zeros((1, 1)), [["x"]])[0, 1] == pytest.approx(0.2, abs=0.03)


def test_it_is_one_model_for_all_sites_and_holds_no_secret():
    secret = {"url": "http://127.0.0.1:1", "basic.auth.user.info": "user:hunter2"}
    model = retrained(
        [1.0, 3.0] * 100, ["x", "y"] * 100, task="regression", model_per="site", registry=secret
    )
    assert model._predict(np.zeros((1, 1)), [["new"]])[0, 0] == pytest.approx(2, abs=0.5)
    assert b"hunter2" not in to_bytes(model)
