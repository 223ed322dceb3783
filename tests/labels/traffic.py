"""Clicks and their labels as pipelines really deliver them, and a worker for them that needs no Kafka."""

import math
import random
from dataclasses import dataclass, field, replace
from itertools import groupby

from tailrace.agents.worker.ticks import Ticker
from tailrace.engine.join.queues import Queues
from tailrace.records.blocks import FOREVER, NO_TIME
from tailrace.records.decode import Decoder
from tests.streams import NOW_MS, Driver, label, raw, row

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
WAIT = 10 * MINUTE
START = NOW_MS - 400 * DAY
DELAYS = {
    "quick": lambda rng: min(rng.expovariate(20), 0.9),
    "slow": lambda rng: rng.uniform(0, 0.8),
    "long-tailed": lambda rng: min(rng.lognormvariate(-4, 1.6), 0.9),
}
"""In waits."""


@dataclass
class Sent:
    id: str
    time: int
    """The time that it carries."""
    at: int
    """When it reaches its topic."""
    value: object
    off: int = 0
    """How far its producer's clock was ahead."""

    def stamp_ahead(self, span):
        self.time += span
        self.off += span


@dataclass
class Traffic:
    """Spans and moments are given in waits. Each fault returns the traffic, so that faults can be chained."""

    seed: int = 0
    waits: int = 40
    rows_per_wait: int = 200
    rate: float = 0.2
    delays: str = "quick"
    wait: int = WAIT
    rate_at: object = lambda waits: 1
    """Multiplies the rate."""
    rows: list[Sent] = field(default_factory=list)
    labels: list[Sent] = field(default_factory=list)
    times: dict[str, int] = field(default_factory=dict)
    clicked: set[str] = field(default_factory=set)
    unjoinable: set[str] = field(default_factory=set)
    """Rows whose label, had they one, may well have been lost."""

    def __post_init__(self):
        self.rng = rng = random.Random(self.seed)
        count = self.waits * self.rows_per_wait
        for n, waits in enumerate(sorted(rng.uniform(0, self.waits) for _ in range(count))):
            x, time = rng.random(), self.moment(waits)
            self.times[f"r{n}"] = time
            self.rows.append(Sent(f"r{n}", time, time, {"x": x}))
            if rng.random() < 2 * x * self.rate * self.rate_at(waits):
                known = time + 1 + self.span(DELAYS[self.delays](rng))
                self.labels.append(Sent(f"r{n}", known, known, True))
                self.clicked.add(f"r{n}")
        self.labels.sort(key=lambda sent: sent.at)

    def span(self, waits):
        return int(waits * self.wait)

    def moment(self, waits):
        return START + self.span(waits)

    def _deliver(self, records, when, true_times):
        for sent in records:
            later = when(sent.at) - sent.at
            sent.at += later
            sent.time += 0 if true_times else later
        return self

    def batched(self, every, true_times=False, days_off=0, order="time"):
        """The last `days_off` of each seven batches are not sent until the next."""

        def when(at):
            batch = (at - START) // self.span(every) + 1
            while batch % 7 >= 7 - days_off:
                batch += 1
            return START + batch * self.span(every)

        if order == "random":
            self.rng.shuffle(self.labels)
        elif order == "row":
            self.labels.sort(key=lambda sent: self.times[sent.id])
        return self._deliver(self.labels, when, true_times)

    def paused(self, start, length, true_times=False, catch_up_speed=math.inf):
        first, end = self.moment(start), self.moment(start + length)

        def when(at):
            return max(at, end + int((at - first) / catch_up_speed)) if at > first else at

        return self._deliver(self.labels, when, true_times)

    def stalled(self, start, length):
        """Both topics stop, and then deliver with the original times: the rows first."""
        first, end = self.moment(start), self.moment(start + length)
        self._deliver(self.rows, lambda at: end if first < at < end else at, true_times=True)
        return self._deliver(self.labels, lambda at: end + 5000 if first < at < end + 5000 else at, True)

    def lost(self, start, length):
        first, end = self.moment(start), self.moment(start + length)
        self.labels = [sent for sent in self.labels if not first < sent.time < end]
        delays = [self.span(DELAYS[self.delays](self.rng)) for _ in range(100)]
        for name, time in self.times.items():
            if first - self.wait < time < end and sum(first < time + delay < end for delay in delays) > 2:
                self.unjoinable.add(name)
        return self

    def one_ahead(self, side, minutes, count=1):
        records = getattr(self, side)
        first = self.rng.randrange(len(records) // 4, len(records) // 2)
        for sent in records[first : first + count]:
            sent.stamp_ahead(minutes * MINUTE)
        return self

    def clock_off(self, side, waits, since=-1):
        for sent in getattr(self, side):
            sent.stamp_ahead(self.span(waits) * (sent.at > self.moment(since)))
        return self

    def sent_again(self, share, after, true_times=True):
        for sent in self.rng.sample(self.rows, int(share * len(self.rows))):
            later = self.span(after)
            if sent.at + later < self.moment(self.waits):
                self.rows.append(replace(sent, at=sent.at + later, time=sent.time + later * (not true_times)))
        return self

    def backfilled(self, start, length, at, rejected_first=False, true_times=True):
        """The rows of a span come only later. Their labels come on time."""
        for sent in [sent for sent in self.rows if 0 < sent.at - self.moment(start) < self.span(length)]:
            if rejected_first:
                self.rows.append(replace(sent, value={"x": "0,5"}))
            sent.at = self.moment(at)
            sent.time = sent.time if true_times else sent.at
            self.unjoinable.add(sent.id)
        return self

    def corrected(self, share):
        """Some clicks are taken back, within the wait."""
        for sent in self.rng.sample(self.labels, int(share * len(self.labels))):
            later = self.span(0.05)
            self.labels.append(Sent(sent.id, sent.time + later, sent.at + later, False))
            self.clicked.discard(sent.id)
        self.labels.sort(key=lambda sent: sent.at)
        return self

    def records(self, time_fields=False):
        """Each with the moment that it reaches its topic, in that order."""

        def record(make, sent, value):
            return (
                make(sent.id, sent.at, value | {"t": sent.time})
                if time_fields
                else make(sent.id, sent.time, value)
            )

        rows = [(sent.at, record(row, sent, sent.value)) for sent in self.rows]
        labels = [(sent.at, record(label, sent, {"label": sent.value})) for sent in self.labels]
        return sorted(rows + labels, key=lambda pair: pair[0])

    def driver(self, time_fields=False, labels=None, **settings):
        times = {"time_field": "t"} if time_fields else {}
        # Drift is only reported, so it cannot change what is learned, and watching for it takes time.
        plain = {"models": {"linear": "linear"}, "outputs": {"votes": False}, "drift": {"use": "off"}}
        return Driver(
            features={"fields": {"x": "number"}} | times,
            labels={"wait": f"{self.wait}ms", "default": False} | times | (labels or {}),
            **plain | settings,
        )

    def as_backlog(self, time_fields=False, **settings):
        records = (record for _, record in self.records(time_fields))
        return Outcome(self, self.driver(time_fields, **settings).send(*records))

    def live(self, time_fields=False, **settings):
        """Each poll finds what has reached the topics. The worker's own ticker says when they are quiet."""
        driver, records, poll_ms = (
            self.driver(time_fields, **settings),
            self.records(time_fields),
            self.wait // 8,
        )
        decoder, merge = Decoder(driver.topology), Queues.after(driver.partition)
        ticker, last_ms = Ticker(driver.topology, driver.partition.join, START / 1000), [START, START]
        polls = {poll: list(found) for poll, found in groupby(records, lambda pair: -(-pair[0] // poll_ms))}
        for poll in range(min(polls), max(polls) + 3):
            # What comes at one moment is polled apart from the rest, as a worker polls far more often.
            for now_ms, found in _bursts(polls.get(poll, [])):
                for side, (queue, decode) in enumerate(
                    [(merge.features[0], decoder.features), (merge.labels[0], decoder.labels)]
                ):
                    if own := [record for record in found if record.is_label == side]:
                        queue.push(decode(raw(own), now_ms))
                        last_ms[side] = now_ms
                    queue.drained = True
                while events := merge.peek(2000, lambda queue: False):
                    merge.drop(driver.apply(events.no_later_than(now_ms)))
                ticker.propose(now_ms / 1000, NO_TIME, NO_TIME)
            now_s = poll * poll_ms / 1000
            quiet = [FOREVER if now_s - at_ms / 1000 >= ticker.grace_s else NO_TIME for at_ms in last_ms]
            if tick := ticker.propose(now_s, *quiet):
                driver.apply(tick)
        return Outcome(self, driver)


def _bursts(arrivals):
    """Split a poll's records after each moment that brings many."""
    found = []
    for at, together in groupby(arrivals, lambda pair: pair[0]):
        together = [record for _, record in together]
        found += together
        if len(together) > 5 or at == arrivals[-1][0]:
            yield at, found
            found = []


class Outcome:
    def __init__(self, traffic, driver):
        self.traffic, self.driver, self.counts = traffic, driver, driver.counts
        self.learned = {example["id"]: example["label"] for example in driver.examples}
        self.learned_twice = len(driver.examples) - len(self.learned)

    def alerts(self, kind):
        return self.driver.alerts_of(kind)

    @property
    def wrong(self):
        """The rows whose example contradicts the last label that reached the topic, in time or not."""
        last = {
            sent.id: sent.value for sent in sorted(self.traffic.labels, key=lambda sent: (sent.at, sent.time))
        }
        return [name for name, learned in self.learned.items() if learned != last.get(name, False)]

    @property
    def contradicted(self):
        """Of those, the ones whose last label was in time by the producers' true clocks."""
        traffic = self.traffic
        came = {sent.id: sent.time - sent.off for sent in sorted(traffic.labels, key=lambda sent: sent.at)}
        return [name for name in self.wrong if came.get(name, 0) <= traffic.times[name] + traffic.wait]

    @property
    def clicks_missed(self):
        """The share of the learned rows' clicks that were learned as false, lost ones included."""
        clicks = [learned for name, learned in self.learned.items() if name in self.traffic.clicked]
        return 1 - sum(clicks) / len(clicks)

    def share_learned(self, but_last=1.5):
        """Of the rows whose labels could be joined, but for those of the last waits, which may still wait."""
        traffic = self.traffic
        end = traffic.moment(traffic.waits - but_last)
        due = [name for name, time in traffic.times.items() if time < end and name not in traffic.unjoinable]
        return sum(name in self.learned for name in due) / len(due)

    def mean_over_truth(self):
        """The mean probability over the true rate, once the model has had a few hundred clicks."""
        warm = [made for made in self.driver.predictions if not made["cold"]]
        warm = warm[len(warm) // 4 :]
        return sum(made["probability"] for made in warm) / sum(
            made["id"] in self.traffic.clicked for made in warm
        )
