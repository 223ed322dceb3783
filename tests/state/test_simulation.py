"""Random batch sizes, snapshots, crashes and restores give the output of an undisturbed run."""

import random
import sys
from collections import defaultdict

import orjson
import pytest

from tailrace.engine.events import BOTH_READ, TICK, Events
from tailrace.engine.merge import Merge
from tailrace.records.decode import Decoder
from tailrace.records.encode import Encoder
from tailrace.state import framing
from tailrace.state.journal import Journalled
from tailrace.state.segments import Offsets
from tailrace.state.snapshots import Mark, Origin
from tests.streams import BAYES, LINEAR, LOGISTIC, NOW_MS, examples, finish, label, raw, row, topology

FIELDS = {"fields": {"a": "number", "city": "category", "b": "number"}, "max_categories": 12}
FOREST = {"use": "river.forest.ARFClassifier", "with": {"n_models": 2}}
FAILING = {"use": "tests.models.GoesBad", "with": {"after": 150}}
SETUPS = {
    "binary": {
        "models": {"linear": LOGISTIC, "forest": FOREST, "bad": FAILING},
        "drift": {"action": "reset"},
    },
    "clicks": {"labels": {"default": False, "max_waiting": 80, "max_remembered": 50}, "drift": "ddm"},
    "multiclass": {
        "task": "multiclass",
        "models": {"bayes": BAYES, "last": "last_label"},
        "labels": {"max_classes": 5},
    },
    "regression": {
        "task": "regression",
        "models": {"m": LINEAR, "last": "last_label"},
        "labels": {"match": "all"},
    },
}


def messy_stream(task, seed, count=1200):
    """Drift, disorder, duplicates, bad records, a label outage, and labels that are early, late or lost."""
    rng, rows, labels = random.Random(seed), [], []
    for i, (x, y) in enumerate(examples(count, task, seed)):
        if i > count * 0.6:
            y = {
                "binary": not y,
                "multiclass": rng.choice([y, "d", 5, 6]),
                "regression": task == "regression" and 9 - y,
            }[task]
        key, time = i - (rng.random() < 0.03), 1000 + 10 * i + 3000 * (i > count * 0.8)
        x |= {"city": f"c{rng.randrange(2 + i // 60)}"} | ({"b": None} if rng.random() < 0.05 else {})
        rows.append(row(key, time - rng.randrange(25), rng.choices([x, b"{", None], [97, 2, 1])[0]))
        for _ in range(rng.choices([0, 1, 2], [10, 88, 2])[0]):
            at = time + rng.choices([rng.randrange(300), -50, 1400], [92, 5, 3])[0]
            if not 4000 < at < 5500:
                labels.append(label(key, at, rng.choices([{"label": y}, b"nope", None], [97, 2, 1])[0]))
    return rows, sorted(labels, key=lambda record: record.time_ms)


class Simulation:
    """A worker over a log in memory. `rng` is None for the undisturbed run."""

    def __init__(self, topology, inputs, rng):
        self.topology, self.inputs, self.rng = topology, inputs, rng
        self.framing, self.origin = framing.Framing([b"key"], "journal", 0), Origin.of(topology, [])
        self.journal, self.published, self.crashes = [], defaultdict(list), 0
        self.restore()

    def restore(self):
        self.uncommitted = []
        if self.journal:
            steps = Journalled.restore(
                self.topology, self.framing, self.origin, self.framing.entries(self.journal)
            )
            self.state = finish(steps)
            self.snapshot = []
        else:
            self.state = Journalled(self.topology, self.framing, self.origin, Offsets(0, 0))
            self.snapshot = self.state.snapshot(Mark(0, 0))
        self.merge, self.read = Merge(), list(self.state.offsets)

    def size(self):
        return self.rng.choice([1, 3, 20, 100, 400]) if self.rng else sys.maxsize

    def chance(self, probability):
        return self.rng is not None and self.rng.random() < probability

    def fetch(self):
        decoder = Decoder(self.topology)
        for side, (queue, decode) in enumerate(
            [(self.merge.features, decoder.features), (self.merge.labels, decoder.labels)]
        ):
            records = self.inputs[side][self.read[side] :][: self.size()]
            queue.push(decode(raw(records, self.read[side]), NOW_MS))
            self.read[side] += len(records)
            queue.drained = self.read[side] == len(self.inputs[side])

    def step(self):
        """Return whether there was anything to do."""
        self.fetch()
        events = self.merge.peek(min(self.size(), 10_000), drained_is_complete=True)
        if events is None and (
            self.state.partition.counts["waiting"] or self.state.partition.counts["parked"]
        ):
            events = Events.signal(TICK, BOTH_READ, 10**6)
        if events is None:
            return False
        applied = self.state.apply(events, most_defaults=self.size())
        self.merge.drop(applied.events)
        self.uncommitted += Encoder(self.topology, 0).all(applied.outputs).items()
        return True

    def commit(self):
        chunks = self.size() if self.state.commit else len(self.snapshot)
        queued = (len(self.merge.features), len(self.merge.labels))
        offsets = Offsets(*(read - waiting for read, waiting in zip(self.read, queued, strict=True)))
        self.journal += self.snapshot[:chunks] + self.state.segment(offsets)
        del self.snapshot[:chunks]
        for topic, encoded in self.uncommitted:
            self.published[topic] += encoded.values
        self.uncommitted = []
        if not self.snapshot and self.chance(0.3):
            self.snapshot = self.state.snapshot(Mark(len(self.journal), 0))

    def run(self):
        while self.step():
            if self.chance(0.6):
                self.commit()
            if self.chance(0.2) or (self.rng and self.journal and not self.crashes):
                self.crashes += 1
                self.restore()
        self.commit()
        return self


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(framing, "CHUNK_BYTES", 8_000)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("setup", SETUPS)
def test_a_disturbed_run_publishes_the_same_bytes(setup, seed):
    defined = topology(features=FIELDS, **SETUPS[setup])
    inputs = messy_stream(defined.task, seed)
    calm, disturbed = (Simulation(defined, inputs, rng).run() for rng in (None, random.Random(seed)))
    assert disturbed.crashes

    def comparable(published):
        # Rejects of the two inputs have no order between them.
        return {
            topic: sorted(values) if "rejects" in topic else values for topic, values in published.items()
        }

    assert comparable(disturbed.published) == comparable(calm.published)
    assert calm.published["t.alerts"]
    counts = disturbed.state.partition.counts
    assert counts == calm.state.partition.counts
    assert sum(counts.values()) == sum(map(len, inputs))
    assert len(calm.published["t.examples"]) == counts["joined"] + counts["defaulted"]
    assert len(calm.published["t.rejects"]) == counts["rejected"]
    assert disturbed.state.partition.scores.total.metrics(
        "(served)"
    ) == calm.state.partition.scores.total.metrics("(served)")


def test_a_model_that_answers_differently_in_a_replay_is_scored_on_what_was_served():
    defined = topology(features=FIELDS, models={"random": "tests.models.Unseeded"})
    run = Simulation(defined, messy_stream("binary", 0), random.Random(0)).run()
    run.restore()
    served = {made["id"]: made for made in map(orjson.loads, reversed(run.published["t.predictions"]))}
    scored = list(map(orjson.loads, run.published["t.examples"]))
    unique = [example for example in scored if served[example["id"]]["time"] == example["time"]]
    assert len(unique) > 700
    assert all(example["prediction"] == served[example["id"]]["prediction"] for example in unique)
    accuracy = sum(example["prediction"] == example["label"] for example in scored) / len(scored)
    assert run.state.partition.scores.total.metrics("(served)")["accuracy"] == accuracy
