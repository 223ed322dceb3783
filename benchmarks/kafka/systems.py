"""The systems under test, and the command that starts each."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.kafka.environments import PEERS, python_for
from benchmarks.kafka.job import FIELDS, PARTITIONS


@dataclass(frozen=True, kw_only=True)
class System:
    title: str
    # Enough for about five CPU seconds: one size would be too long for some or too short for others.
    rows: int = 0
    # The Quix set-up that it is compared with.
    rival: str = "quix"
    all_outputs: bool = False
    rekey: bool = False

    def outputs(self, name):
        kinds = ["predictions", "votes", "examples"] if self.all_outputs else ["predictions"]
        return [f"{name}.{kind}" for kind in kinds]


@dataclass(frozen=True, kw_only=True)
class Peer(System):
    script: str
    environment: str | None = None
    model: str | None = "logistic"
    tuning: dict = field(default_factory=dict)

    def prepare(self, cluster, name, inputs, folder):
        """Set up one run, and return its command."""
        cluster.create_topics(self.outputs(name))
        settings = {
            "name": name,
            "brokers": cluster.brokers,
            "features": inputs.features,
            "labels": inputs.labels,
            "partitions": PARTITIONS,
            "folder": str(folder),
            "model": self.model,
            "all_outputs": self.all_outputs,
            "tuning": self.tuning,
        }
        python = python_for(self.environment) if self.environment else sys.executable
        return [python, PEERS / self.script, json.dumps(settings)]


@dataclass(frozen=True, kw_only=True)
class Tailrace(System):
    models: dict | None = None

    def prepare(self, cluster, name, inputs, folder):
        """Set up one run, and return its command."""
        topology = {
            "name": name,
            "task": "binary",
            "partitions": PARTITIONS,  # As the peers have.
            "rekey": self.rekey,
            "features": {"topic": inputs.features, "fields": dict.fromkeys(FIELDS, "number")},
            "labels": {"topic": inputs.labels, "wait": "1m"},
        }
        if self.models:
            topology["models"] = self.models
        if not self.all_outputs:
            topology["outputs"] = {"votes": False, "examples": False}
        path = folder / "topology.yaml"
        path.write_text(json.dumps(topology, indent=2))
        options = ["--brokers", cluster.brokers, "--metrics", "127.0.0.1:0"]
        return [Path(sys.executable).with_name("tailrace"), "run", path, *options]


def quix(**details):
    return Peer(script="quix_worker.py", environment="quix", **details)


def plain_loop(**details):
    return Peer(script="plain_loop.py", **details)


RIVER_LOGISTIC = [
    {"use": "river.preprocessing.StandardScaler"},
    {"use": "river.linear_model.LogisticRegression"},
]

SYSTEMS = {
    "faust": Peer(
        title="Stock Faust with a table, River logistic",
        script="faust_worker.py",
        environment="faust",
        rows=10_000,
    ),
    "quix": quix(title="Quix Streams, River logistic", rows=45_000),
    "quix-forest": quix(title="Quix Streams, River ARF", model="forest", rows=24_000, rival="quix-forest"),
    "plain": plain_loop(title="Plain loop, River logistic", rows=180_000),
    "client": plain_loop(title="Plain loop, no model", model=None, rows=360_000),
    "client-all": plain_loop(
        title="Plain loop, no model, all outputs", model=None, all_outputs=True, rows=360_000
    ),
    "tailrace-river": Tailrace(
        title="Tailrace, River logistic", models={"logistic": RIVER_LOGISTIC}, rows=180_000
    ),
    "tailrace-linear": Tailrace(
        title="Tailrace, `linear`", models={"linear": {"use": "linear"}}, rows=360_000
    ),
    "tailrace-rekey": Tailrace(
        title="Tailrace, `linear`, `rekey: true`",
        models={"linear": {"use": "linear"}},
        rekey=True,
        rows=360_000,
    ),
    "tailrace-forest": Tailrace(
        title="Tailrace, `forest`", models={"forest": {"use": "forest"}}, rows=180_000, rival="quix-forest"
    ),
    "tailrace-default": Tailrace(
        title="Tailrace, default portfolio, all outputs", all_outputs=True, rows=90_000, rival="quix-forest"
    ),
}

# Quix's default of a commit every 5 s is its best for throughput, and its worst for latency.
# At 10 ms it spends its time committing, and can fall behind.
LATENCY_SYSTEMS = {
    "quix": quix(
        title="Quix Streams, River logistic, commits every 100 ms",
        tuning={"commit_interval": 0.1, "consumer_poll_timeout": 0.01},
    ),
    "quix-eager": quix(
        title="Quix Streams, River logistic, commits every 50 ms",
        tuning={
            "commit_interval": 0.05,
            "consumer_poll_timeout": 0.005,
            "producer_extra_config": {"linger.ms": 1, "retry.backoff.ms": 2},
        },
    ),
    "tailrace-river": SYSTEMS["tailrace-river"],
    "tailrace-default": SYSTEMS["tailrace-default"],
    "tailrace-linear": SYSTEMS["tailrace-linear"],
    "tailrace-rekey": SYSTEMS["tailrace-rekey"],
}
