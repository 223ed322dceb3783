import random

import pytest

from tailrace.engine.merge import Merge
from tailrace.records.decode import Decoder
from tests.streams import NOW_MS, label, raw, row, topology

DECODER = Decoder(topology())


def take_all(merge, count=100):
    order = []
    while events := merge.peek(count, drained_is_complete=True):
        sides = [iter(events.features.ids), iter(events.labels.ids)]
        order += [next(sides[kind]) for kind in events.kinds]
        merge.drop(events)
    return order


def test_a_side_is_waited_for_only_while_it_has_unread_records():
    merge = Merge()
    merge.features.push(DECODER.features(raw([row("early", 1), row("late", 9)]), NOW_MS))
    merge.features.drained = True
    assert take_all(merge) == []
    merge.labels.push(DECODER.labels(raw([label("label", 5)]), NOW_MS))
    assert take_all(merge) == ["early", "label"]
    merge.labels.drained = True
    assert take_all(merge) == ["late"]


@pytest.mark.parametrize("seed", range(20))
def test_any_arrival_of_unordered_times_gives_the_order_of_taking_the_earlier_head(seed):
    rng = random.Random(seed)
    rows = [row(f"r{i}", i + rng.randrange(8)) for i in range(rng.randrange(60))]
    labels = [label(f"l{i}", i + rng.randrange(8)) for i in range(rng.randrange(60))]

    expected, heads = [], [list(labels), list(rows)]
    while any(heads):
        expected.append(min(filter(None, heads), key=lambda side: side[0].time_ms).pop(0).key.decode())

    merge, order = Merge(), []
    sides = [(merge.features, DECODER.features, rows), (merge.labels, DECODER.labels, labels)]
    while not (merge.features.drained and merge.labels.drained):
        queue, decode, unread = rng.choice(sides)
        count = rng.randrange(10)
        queue.push(decode(raw(unread[:count]), NOW_MS))
        del unread[:count]
        queue.drained = not unread
        order += take_all(merge, rng.randrange(1, 10))
    assert order == expected
