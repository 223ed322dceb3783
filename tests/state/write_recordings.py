"""Writes the recordings of a release: `python -m tests.state.write_recordings [NAME ...]`.

Run it once, at the commit that is released. Never write a released format with later code.
"""

import hashlib
import lzma
import math
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson
from msgspec import structs

from tailrace.agents.worker.backfill import columns_of
from tailrace.engine.commands import Refused
from tailrace.engine.events import Events
from tailrace.engine.pending import spilled
from tailrace.engine.stages.backfill import Rebuild
from tailrace.engine.stages.budget.stage import Allow
from tailrace.engine.stages.clusters import PublishClusters
from tailrace.engine.stages.retraining.commands import ModelChunk, Promote, Retire, ShareErrors, StartTrial
from tailrace.engine.stages.warm_start import HistoryProgress, Pretrain
from tailrace.learners import LinearClassifier, LinearRegressor
from tailrace.models.examples import ExampleSet
from tailrace.models.retrained.storage import to_bytes
from tailrace.packing import pack
from tailrace.records.decode import Decoder
from tailrace.state.framing import FORMAT
from tailrace.topology import parse_topology
from tailrace.training.candidates import Choice, fitted
from tests.state.recording import FOLDER, LABEL_AFTER_MS, ROW_EVERY_MS, go_on, traffic
from tests.state.simulation import Simulation
from tests.streams import LOGISTIC, NOW_MS, SCALER, raw, topology_document

FIELDS = {"a": "number", "b": "number", "city": "category"}
WINDOW = {"per": "city", "over": "2s"}
EVERY_TYPE = FIELDS | {
    "ad": "hashed",
    "words": {"type": "tokens", "max_tokens": 2},
    "pair": {"type": "vector", "shape": 2},
    "hour": "hour",
    "day": {"type": "weekday", "as": "category"},
    "seen": {"type": "count", **WINDOW},
    "gap": {"type": "since_last", **WINDOW},
    "total": {"type": "sum", "of": "a", **WINDOW},
    "usual": {"type": "mean", "of": "a", **WINDOW},
}
SMALL = {
    "forest": {"n_models": 2},
    "knn": {"window": 100},
    "mlp": {"n_hidden": 4},
    "boosted_trees": {"n_trees": 3, "depth": 3, "window": 200},
    "isvm": {"max_points": 30},
    "lasvm": {"max_points": 30},
    "online_forest": {"n_models": 2, "n_tests": 4},
    "learn_pp": {"chunk_size": 90, "n_trees": 2},
    "elm": {"n_hidden": 8},
    "fimt_dd": {"grace_period": 50},
    "soknl": {"n_models": 2},
    "ftrl": {"bits": 8},
    "random_tree": {"max_depth": 1},
    "oza_bag": {"n_models": 2, "max_depth": 1},
    "oza_boost": {"n_models": 2, "max_depth": 1},
    "srp": {"n_models": 2, "max_depth": 1},
    "cluster_features": {"size": 4, "window": 60, "refit_every": 150},
    "autoencoder": {"size": 4, "window": 60, "refit_every": 150},
    "rbm": {"size": 4, "window": 60, "refit_every": 150},
    "label_spreading": {"window": 80, "labelled_window": 40, "refit_every": 150},
    "isolation_forest": {"n_trees": 4, "window": 128},
    "clustream": {"max_micro_clusters": 20, "regroup_every": 100},
    "adaptive_kmeans": {"buffer": 100, "max_clusters": 5},
}
"""Settings that keep the files small, and make each learner refit or forget within the traffic."""
MEAN_BY_SHOP = {
    "use": "river.feature_extraction.Agg",
    "with": {"on": "a", "by": "shop", "how": {"use": "river.stats.Mean"}},
}
ROWS_AFTER = 170


def use(name, **settings):
    return {"use": name, "with": SMALL.get(name, {}) | settings}


def members(*names):
    return {name: use(name) for name in names}


def frozen(kind):
    """One of our estimators, as a user of the release pickled it."""
    model = kind()
    for n in range(50):
        a = math.sin(n)
        model.learn_one({"a": a, "b": math.cos(3 * n)}, a if kind is LinearRegressor else a > 0)
    path = FOLDER / f"{FORMAT}.{kind.__name__}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(model))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return use("frozen", path=f"tests/state/recordings/{path.name}", sha256=digest)


class Release(Simulation):
    """Its traffic comes in stages, with commands and redeploys between them."""

    def __init__(self, document, records):
        self.document = document
        self.records = records
        self.next_control_offset = 0
        self.rest_of_model = []
        super().__init__(parse_topology(document), [[], []], None)

    def step(self, to_the_end=True):
        self.state.memory_bytes = 1
        return super().step(to_the_end)

    def run_to(self, rows):
        self.inputs = [[r for r in side if r.time_ms < ROW_EVERY_MS * rows] for side in self.records]
        self.run(to_the_end=False)

    def edit(self, **keys):
        self.document = self.document | keys
        self.redeploy(parse_topology(self.document))

    def send(self, *commands):
        self.state.apply(Events.of_commands(list(commands)), 0)

    def control(self, command):
        self.send(structs.replace(command, offset=self.next_control_offset))
        self.next_control_offset += 1

    def examples(self):
        return list(map(orjson.loads, self.published["t.examples"]))

    def teach(self, start, end, last):
        examples = columns_of(self.topology, self.examples()[start:end])
        self.send(Rebuild(**examples, next_offset=end, is_last=last))

    def start_offer(self, version, candidate):
        """Train a candidate as a job does, and send the first of its two chunks."""
        seen = self.examples()[-150:]
        columns = {key: [example[key] for example in seen] for key in seen[0]}
        features = {name: [row.get(name) for row in columns["features"]] for name in FIELDS}
        examples = ExampleSet.of(
            self.topology, columns["time"], columns["label_time"], features, columns["label"]
        )
        choice = Choice(candidate, self.topology.retrain.candidates[candidate], False)
        data = to_bytes(fitted(self.topology, choice, examples, None))
        self.control(ModelChunk(version, 0, data[:500]))
        self.rest_of_model = data[500:]

    def finish_offer(self, version):
        self.control(ModelChunk(version, 1, self.rest_of_model))
        self.control(StartTrial(version, chunks=2))

    def offer(self, version, candidate):
        self.start_offer(version, candidate)
        self.finish_offer(version)

    def warm_start(self, start, end, is_done):
        records, labels = (side[start:end] for side in self.records)
        block = Decoder(self.topology).features(raw(records), NOW_MS)
        answers = [orjson.loads(record.value)["label"] for record in labels]
        progress = HistoryProgress(0, end, end, 0, is_done)
        self.send(Pretrain(block, answers, np.array(block.times_ms) + LABEL_AFTER_MS, progress))


def nothing(run):
    """Only rows and labels come."""


class Scenario(NamedTuple):
    keys: dict[str, Any]
    before_snapshot: Callable[[Release], None] = nothing
    after_snapshot: Callable[[Release], None] = nothing
    snapshot_at: int = 300
    rows_in_segments: int = 30
    """0 where their replay would make up for a part that the snapshot had lost, such as the last label."""
    flips: tuple[int, ...] = (320,)
    """By default just after the snapshot: only a detector that remembers the calm before can see it."""
    moves_at: int = 10**6


def serve_and_shadow(run):
    """Version 1 is kept to roll back to, 2 serves, 3 is in shadow, and shared errors serve."""
    for version, candidate in enumerate(run.topology.retrain.candidates, 1):
        run.run_to(100 + 50 * version)
        run.offer(version, candidate)
        if version < 3:
            run.control(Promote(version, 0.5))
    run.control(ShareErrors({"" if run.topology.task == "regression" else "true": 1.2}))
    run.control(StartTrial(1, "shared_errors"))
    run.control(Promote(1, 0.25, "shared_errors"))


def begin_another_model(run):
    serve_and_shadow(run)
    run.start_offer(4, "ours")


def trainer_commands(run):
    run.finish_offer(4)
    run.control(Promote(4, 0.75))
    run.offer(5, "river")
    run.control(Retire(4, "an operator asked for it"))
    run.control(ShareErrors({"true": 0.8}))
    run.control(Refused())


def begin_rebuilding(run):
    """One new member is in shadow, and another is half taught."""
    run.run_to(150)
    run.edit(models=run.document["models"] | members("hoeffding_tree"))
    run.teach(0, 120, last=True)
    run.run_to(300)
    run.edit(models=run.document["models"] | members("mlp"))
    run.teach(0, 100, last=False)


def retype(run):
    """Release 0.3.0 kept its members through this edit, so a replay of its segments must too."""
    fields = FIELDS | {"seen": {"type": "sum", "of": "a", **WINDOW}}
    run.edit(features=run.document["features"] | {"fields": fields})


def scenarios():
    return {
        "portfolio": Scenario({"models": members("portfolio"), "ensemble": "stacking", "drift": "adwin"}),
        "portfolio_regression": Scenario(
            {
                "task": "regression",
                "models": members("portfolio"),
                "ensemble": "weighted",
                "quantiles": [0.1, 0.9],
                "metrics": {"window": 250, "by": "city", "persistence": "a"},
            }
        ),
        "trees": Scenario(
            {
                "models": members("hoeffding_tree", "forest", "boosted_trees", "online_forest", "learn_pp"),
                "ensemble": "exponential",
                "drift": {"use": "ddm", "action": "reset"},
                "threshold": {"rate": 0.2},
            },
            # The snapshot falls between the drift and the reset that it asks for.
            flips=(225,),
            rows_in_segments=0,
        ),
        "classics": Scenario(
            {
                "models": members("knn", "mlp", "isvm", "lasvm", "ilvq", "elm", "mean", "last_label"),
                "ensemble": "trimmed",
                "drift": use("page_hinkley", threshold=10),
            },
            rows_in_segments=0,
        ),
        "river": Scenario(
            {
                "models": members("sgd", "random_tree", "oza_bag", "oza_boost", "srp")
                | {
                    "ours_in_pipeline": [SCALER, use("linear")],
                    "unclipped": use("river.linear_model.LogisticRegression", clip_gradient=math.inf),
                },
                "ensemble": "majority",
                "drift": "eddm",
            }
        ),
        "scikit": Scenario(
            {
                "models": {
                    "partial_fit": use("partial_fit", model="sklearn.naive_bayes.GaussianNB"),
                    "refit": use("refit", model="sklearn.tree.DecisionTreeClassifier", window=100),
                    "frozen": frozen(LinearClassifier),
                },
                "ensemble": use("prequential", window=200),
                "drift": use("cusum", threshold=10),
            },
            rows_in_segments=0,
        ),
        "few_labels": Scenario(
            {
                "models": members(
                    "cluster_features", "autoencoder", "rbm", "cluster_and_label", "label_spreading"
                ),
                "ensemble": "winsorised",
                "drift": "ddm",
                "active": {"budget": 0.1},
            }
        ),
        "regression_trees": Scenario(
            {
                "task": "regression",
                "models": members("hoeffding_tree", "forest", "boosted_trees", "fimt_dd", "soknl"),
                "ensemble": use("holdout", window=50, every=100, one_in=5),
            }
        ),
        "regression_others": Scenario(
            {
                "task": "regression",
                "models": members(
                    "knn", "mlp", "elm", "sgd", "ftrl", "cluster_features", "autoencoder", "rbm"
                )
                | {
                    "partial_fit": use("partial_fit", model="sklearn.linear_model.SGDRegressor"),
                    "refit": use("refit", model="sklearn.linear_model.Ridge", window=100),
                    "frozen": frozen(LinearRegressor),
                },
                "ensemble": "mean",
            }
        ),
        "model_per": Scenario(
            {
                "task": "regression",
                "models": members("linear", "mean", "category_last", "last_label"),
                "ensemble": "maximisation",
                "model_per": {"fields": ["city"], "max_models": 2},
                "budget": {"max_lag": "1s"},
            },
            before_snapshot=lambda run: run.send(Allow(0.8)),
            after_snapshot=lambda run: run.send(Allow(0.5)),
            rows_in_segments=0,
        ),
        "fields": Scenario(
            {
                "features": {"fields": EVERY_TYPE, "max_categories": 16},
                "models": members("ftrl", "linear", "category_last"),
                "labels": {"sample_negatives": 0.5},
            }
        ),
        "new_classes": Scenario(
            {
                "task": "multiclass",
                "models": members("linear", "naive_bayes"),
                "new_classes": {"buffer": 12, "min_rows": 5},
            },
            flips=(),
            moves_at=322,
        ),
        # Input drift needs thirteen windows of 500 rows, and recall needs concepts that it has left.
        "long_history": Scenario(
            {
                "models": members("naive_bayes"),
                "drift": {"action": "recall", "trial_rows": 20},
                "watch": {"window": "1s"},
            },
            snapshot_at=7_350,
            flips=(2_000, 4_000, 7_330),
            moves_at=6_000,
        ),
        "retrained": Scenario(
            {
                "task": "regression",
                "models": members("mean"),
                "retrain": {
                    "candidates": {
                        "river": [SCALER, use("river.linear_model.LinearRegression")],
                        "scikit": use("sklearn.linear_model.Ridge"),
                        "ours": use("linear"),
                    }
                },
            },
            before_snapshot=serve_and_shadow,
            flips=(),
        ),
        "commands": Scenario(
            {
                "models": members("mean"),
                "retrain": {
                    "keep": 3,
                    "candidates": {
                        "scikit": use("sklearn.linear_model.LogisticRegression"),
                        "ours": use("linear"),
                        "river": LOGISTIC,
                    },
                },
            },
            before_snapshot=begin_another_model,
            after_snapshot=trainer_commands,
            flips=(),
        ),
        "rebuilding": Scenario(
            {"models": members("linear", "naive_bayes"), "ensemble": "stacking"},
            before_snapshot=begin_rebuilding,
            after_snapshot=lambda run: run.teach(100, 270, last=True),
            flips=(),
        ),
        "warm_start": Scenario(
            {"models": members("linear", "naive_bayes")},
            before_snapshot=lambda run: run.warm_start(0, 50, is_done=False),
            after_snapshot=lambda run: run.warm_start(50, 100, is_done=True),
            snapshot_at=0,
            flips=(),
        ),
        "retyped": Scenario(
            {
                "features": {"fields": FIELDS | {"seen": {"type": "count", **WINDOW}}},
                "models": members("linear"),
            },
            before_snapshot=lambda run: run.warm_start(0, 50, is_done=True),
            after_snapshot=retype,
        ),
        # The member raises on each row that lacks a shop, which is too few to be reset for.
        "failing": Scenario(
            {
                "features": {"fields": FIELDS | {"shop": "number"}},
                "models": members("linear") | {"by_shop": [MEAN_BY_SHOP, *LOGISTIC]},
            },
            snapshot_at=380,
            rows_in_segments=0,
            flips=(),
        ),
        "anomaly": Scenario(
            {
                "task": "anomaly",
                "models": members("isolation_forest")
                | {"refit": use("refit", model="sklearn.svm.OneClassSVM", window=100)},
                "threshold": {"rate": 0.1},
                "anomalies": {"alert_every": "700ms"},
            }
        ),
        "clustering": Scenario(
            {
                "task": "clustering",
                "models": members("clustream", "adaptive_kmeans"),
                "clusters": {"every": "1s"},
            },
            after_snapshot=lambda run: run.control(PublishClusters("r1")),
            snapshot_at=350,
            rows_in_segments=0,
        ),
    }


def rounded(value):
    """To well within the tolerance. The other digits would make up most of the file."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def write(name, scenario):
    """Pages, a snapshot and segments. What follows them comes from a worker that restores nothing."""
    spilled.PAGE_ROWS = 8
    document = topology_document(
        **{"features": {"fields": FIELDS}, "metrics": {"window": 250}} | scenario.keys
    )
    upgrade_at = scenario.snapshot_at + scenario.rows_in_segments
    shape = {"rows": upgrade_at + ROWS_AFTER, "flips": scenario.flips, "moves_at": scenario.moves_at}
    run = Release(document, traffic(parse_topology(document).label_task, **shape))

    scenario.before_snapshot(run)
    run.run_to(scenario.snapshot_at)
    run.journal = []
    run.write_snapshot()
    scenario.after_snapshot(run)
    run.run_to(upgrade_at)

    content = {"topology": run.document, "traffic": shape, "journal": list(run.journal)}
    run.inputs = run.records
    content["outputs"] = rounded(go_on(run))
    (FOLDER / f"{FORMAT}.{name}.xz").write_bytes(lzma.compress(pack(content)))
    print(name, [alert["kind"] for alert in content["outputs"]["t.alerts"]], flush=True)


if __name__ == "__main__":
    for name, scenario in scenarios().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            write(name, scenario)
