"""Simulated streams, and ways to play them."""

import numpy as np

from tailrace.learners.tape import Layout, Tape
from tailrace.topology import parse_topology
from tests.streams import label, row

CORNERS = np.array([[0, 0], [20, 0], [0, 20], [20, 20]], float)


def blobs(k, count, seed=0):
    random = np.random.default_rng(seed)
    groups = random.integers(k, size=count)
    return CORNERS[groups] + random.normal(size=(count, 2)), groups


def with_outliers(count, fields=4, seed=0):
    """Standard normals, with every fiftieth row drawn from -6 to 6."""
    random = np.random.default_rng(seed)
    points, odd = random.normal(size=(count, fields)), np.arange(count) % 50 == 0
    points[odd] = random.uniform(-6, 6, (odd.sum(), fields))
    return points, odd


def model_for(model, numbers, categories=0):
    task = "anomaly" if hasattr(model, "score_one") else "clustering"
    return model.new_model(Layout(task, numbers, categories, 1_000))


def play(model, points, codes=None):
    """Each row's answer, from before it was learned."""
    codes = np.empty((len(points), 0), np.int32) if codes is None else codes.astype(np.int32)
    votes = np.zeros((len(points), 1, 1))
    model.play(Tape.unlabelled(np.arange(len(points)), np.ascontiguousarray(points), codes), None, votes, 0)
    return votes[:, 0, 0]


def answers(model, points):
    return play(model_for(model, points.shape[1]), points)


def document(task, name="t", labels=None, **rest):
    features = {"topic": f"{name}.features", "fields": {"a": "number", "b": "number"}} | rest.pop(
        "features", {}
    )
    scored = {} if labels is None else {"labels": {"topic": f"{name}.labels", "wait": "1s"} | labels}
    return {"name": name, "task": task, "features": features} | scored | rest


def topology(task, **settings):
    return parse_topology(document(task, **settings))


def records(points, labels=(), first=0):
    """Row i comes at time 10 i, and its label 35 ms later."""
    rows = [row(i, 10 * i, {"a": a, "b": b}) for i, (a, b) in enumerate(points.tolist(), first)]
    return rows + [label(i, 10 * i + 35, y) for i, y in enumerate(np.asarray(labels).tolist(), first)]
