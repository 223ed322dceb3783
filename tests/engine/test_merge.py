import random

import pytest

from tailrace.engine.events import LABELS_READ
from tailrace.engine.join.queues import Queues
from tailrace.records.decode import Decoder
from tests.streams import NOW_MS, label, raw, row, topology

DECODER = Decoder(topology())


def take_all(merge, count=100):
    order = []
    while events := merge.peek(count, lambda queue: True):
        sides = [iter(events.features.ids), iter(events.labels.ids)]
        order += [next(sides[kind]) for kind in events.kinds]
        merge.drop(events)
    return order


def test_a_side_is_waited_for_only_while_it_has_unread_records():
    merge = Queues(1000, latest_ms=(0, 0))
    merge.features[0].push(DECODER.features(raw([row("early", 1), row("late", 9)]), NOW_MS))
    merge.features[0].drained = True
    assert take_all(merge) == []
    merge.labels[0].push(DECODER.labels(raw([label("label", 5)]), NOW_MS))
    assert take_all(merge) == ["early", "label"]
    merge.labels[0].drained = True
    assert take_all(merge) == ["late"]


@pytest.mark.parametrize("seed", range(20))
def test_any_arrival_of_unordered_times_gives_the_order_of_taking_the_earlier_head(seed):
    rng = random.Random(seed)
    merge = Queues(1000, range(rng.randint(1, 4)), range(rng.randint(1, 3)))
    unread = {}
    for make, queues in ((label, merge.labels), (row, merge.features)):
        for n, queue in queues.items():
            name = f"{make.__name__} {n}"
            unread[queue] = [make(f"{name} {i}", i + rng.randrange(8)) for i in range(rng.randrange(60))]

    expected, heads = [], list(map(list, unread.values()))
    while any(heads):
        expected.append(min(filter(None, heads), key=lambda side: side[0].time_ms).pop(0).key.decode())

    order = []
    while not all(queue.drained for queue in unread):
        queue, records = rng.choice(list(unread.items()))
        count = rng.randrange(10)
        queue.push((DECODER.labels if queue.is_label else DECODER.features)(raw(records[:count]), NOW_MS))
        del records[:count]
        queue.drained = not records
        order += take_all(merge, rng.randrange(1, 10))
    assert order == expected


def test_a_topic_is_read_only_as_far_as_the_slowest_of_its_partitions():
    merge = Queues(1000, labels=[0, 1])
    merge.labels[0].push(DECODER.labels(raw([label("a", 1), label("c", 9)]), NOW_MS))
    merge.labels[1].push(DECODER.labels(raw([label("b", 5)]), NOW_MS))
    for queue in (*merge.labels.values(), *merge.features.values()):
        queue.drained = True
    events = merge.peek(10, lambda queue: False)
    assert events.labels.ids == ["a", "b", "c"]
    assert events.partitions.tolist() == [0, 1, 0]
    assert (events.read & LABELS_READ > 0).tolist() == [True, True, False]


def believed(times, drained=True):
    """In minutes."""
    merge = Queues(600_000, latest_ms=(0, 0))
    merge.features[0].push(
        DECODER.features(raw([row(i, 60_000 * time) for i, time in enumerate(times)]), NOW_MS)
    )
    merge.features[0].drained, merge.labels[0].drained = drained, True
    return (merge.peek(1000, lambda queue: True).times_ms // 60_000).tolist()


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
