import random

import pytest

from tailrace.engine.join.merge import Merge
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
    merge = Merge(1000, 0, 0)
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

    merge, order = Merge(1000), []
    sides = [(merge.features, DECODER.features, rows), (merge.labels, DECODER.labels, labels)]
    while not (merge.features.drained and merge.labels.drained):
        queue, decode, unread = rng.choice(sides)
        count = rng.randrange(10)
        queue.push(decode(raw(unread[:count]), NOW_MS))
        del unread[:count]
        queue.drained = not unread
        order += take_all(merge, rng.randrange(1, 10))
    assert order == expected


def believed(times, drained=True):
    """In minutes."""
    merge = Merge(600_000, 0, 0)
    merge.features.push(
        DECODER.features(raw([row(i, 60_000 * time) for i, time in enumerate(times)]), NOW_MS)
    )
    merge.features.drained, merge.labels.drained = drained, True
    return (merge.peek(1000, drained_is_complete=True).times_ms // 60_000).tolist()


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([1, 50, 2, 3], [1, 2, 2, 3]),
        ([1, 50, 51, 2, 3, 4], [1, 2, 2, 2, 3, 4]),
        ([1, 50, 51, 52], None),
        ([1, 50, 2, 51], None),
        ([1, 30, 50, 5, 6, 7, 8], [1, 5, 5, 5, 6, 7, 8]),
    ],
    ids=["one ahead", "two ahead", "a real jump", "a straggler", "two steps ahead"],
)
def test_a_jump_is_believed_unless_the_next_records_go_back(times, expected):
    assert believed(times) == (expected or times)


def test_a_backfill_does_not_make_the_present_look_like_the_future():
    times = [*range(100, 300), 305, 5, 6, 7, 8]
    assert believed(times) == times


def test_a_jump_waits_for_the_records_that_can_still_be_read():
    assert believed([0, 1, 50], drained=False) == [0, 1]
