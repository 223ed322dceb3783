"""A worker over a log in memory, and a stream to try it on."""

import random
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tailrace.engine.events import BOTH_READ, TICK, Events
from tailrace.engine.join.merge import Merge
from tailrace.records.decode import Decoder
from tailrace.records.encode import Encoder
from tailrace.state import framing
from tailrace.state.journal import Journalled
from tailrace.state.origin import Origin
from tailrace.state.page_store import DiskPageStore
from tailrace.state.replay import Replayer, finished
from tailrace.state.segments import Offsets
from tailrace.state.snapshots import Mark
from tests.streams import NOW_MS, examples, label, raw, row

FIELDS = {"fields": {"a": "number", "city": "category", "b": "number"}, "max_categories": 12}
PAST_EVERY_HOLD_MS = 10**10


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
    """`rng` is None for the undisturbed run. A disturbed one also shelves rows, and loses its disk."""

    def __init__(self, topology, inputs, rng):
        self.topology, self.inputs, self.rng = topology, inputs, rng
        self.framing, self.origin = framing.Framing([b"key"], "journal", 0), Origin.of(topology, [])
        self.journal, self.published, self.crashes = [], defaultdict(list), 0
        self._disk = tempfile.TemporaryDirectory()
        self.folder, self.most_spilled = Path(self._disk.name, "0"), 0
        self.restore()

    def redeploy(self, topology):
        self.commit()
        self.topology, self.origin = topology, Origin.of(topology, [])
        self.restore()

    def entries_between(self, start, end):
        yield self.framing.entries(self.journal[start:end])

    def restore(self, trusted=True):
        self.uncommitted = []
        if self.chance(0.5):
            shutil.rmtree(self.folder, ignore_errors=True)
        page_store, memory = (
            DiskPageStore(self.folder, trusted),
            self.rng.choice([1, 1, 10_000]) if self.rng else None,
        )
        if self.journal:
            replayer = Replayer(
                self.topology, self.origin, self.framing, page_store, self.entries_between, memory
            )
            self.state = finished(replayer.restore(self.framing.entries(self.journal)))
            if self.state.needs_redeploy(self.topology):
                self.state.redeploy(self.topology, self.origin, {})
                self.uncommitted.append(("t.alerts", Encoder(self.topology, 0).alerts(self.state.alerts)))
            self.snapshot = []
        else:
            self.state = Journalled(self.topology, self.framing, self.origin, Offsets(0, 0), page_store)
            self.state.memory_bytes = memory or self.state.memory_bytes
            self.snapshot = self.state.snapshot(Mark(0, 0), {})
        self.merge, self.read = Merge.after(self.state.partition), list(self.state.offsets)

    def size(self):
        return self.rng.choice([1, 3, 20, 100, 400]) if self.rng else sys.maxsize

    def chance(self, probability):
        return self.rng is not None and self.rng.random() < probability

    def fetch(self):
        """Until there is something to merge, or nothing more to read."""
        self._fetch_once()
        while not (self.merge.peek(1, drained_is_complete=True) or self.read == list(map(len, self.inputs))):
            self._fetch_once()

    def _fetch_once(self):
        decoder = Decoder(self.topology)
        for side, (queue, decode) in enumerate(
            [(self.merge.features, decoder.features), (self.merge.labels, decoder.labels)]
        ):
            records = self.inputs[side][self.read[side] :][: self.size()]
            if records:
                queue.push(decode(raw(records, self.read[side]), NOW_MS))
            self.read[side] += len(records)
            queue.drained = self.read[side] == len(self.inputs[side])

    def step(self, to_the_end=True):
        """Return whether there was anything to do."""
        self.fetch()
        events = self.merge.peek(min(self.size(), 10_000), drained_is_complete=True)
        counts = self.state.partition.counts
        if events is None and to_the_end and (counts["waiting"] or counts["parked"]):
            events = Events.signal(TICK, BOTH_READ, PAST_EVERY_HOLD_MS)
        if events is None:
            return False
        applied = self.state.apply(events, max_expirations=self.size())
        self.merge.drop(applied.events)
        self.most_spilled = max(self.most_spilled, self.state.spilled.count)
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
            self.state.renew_old_pages()
            self.journal += self.state.pages(len(self.journal), sys.maxsize)
            self.snapshot = self.state.snapshot(Mark(len(self.journal), 0), {})

    def write_snapshot(self):
        self.state.renew_old_pages()
        self.journal += self.state.pages(len(self.journal), sys.maxsize)
        self.journal += self.state.snapshot(Mark(len(self.journal), 0), {})

    def run(self, to_the_end=True):
        while self.step(to_the_end):
            if self.chance(0.6):
                self.commit()
            if self.chance(0.2) or (self.rng and self.journal and not self.crashes):
                self.crashes += 1
                self.restore()
        self.commit()
        return self
