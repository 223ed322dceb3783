"""Whatever the rekeyers' speeds, repeats and crashes, a routed partition applies records in time order."""

import random

import pytest

from tailrace.agents.rekey.rekeyer import Position
from tailrace.agents.worker import routed_input
from tailrace.engine.join import source_buffer
from tailrace.errors import ClusterError, StateError
from tailrace.records import routed_batches
from tailrace.records.decode import Source
from tailrace.records.routing import partitions_of
from tests.engine.routed_world import Learner, World
from tests.streams import Driver, label, row, topology

FEATURES, LABELS = "t.features", "t.labels"


@pytest.fixture
def make_world(monkeypatch):

    def make(counts=(2, 2), partitions=1, features=None, **labels):
        labels = {"default": False, "silence": "off"} | labels
        defined = topology(rekey=True, features=features, labels=labels, models={"m": {"use": "linear"}})
        return World(defined, counts, partitions, monkeypatch)

    return make


def fill(world, rng, rows, counts, jitter_ms):
    """Some source partitions stay empty, and times tie."""
    used = [rng.sample(range(count), rng.randint(1, count)) for count in counts]
    records = [row(i, 10_000 + 7 * i // 20 * 20, {"a": rng.random(), "b": i % 3}) for i in range(rows)]
    records += [label(r.key, r.time_ms + rng.randrange(0, 1_400, 20)) for r in records if rng.random() < 0.6]
    for record in sorted(records, key=lambda record: record.time_ms + rng.randint(0, jitter_ms)):
        world.produce(rng.choice(used[record.is_label]), record)


def in_time_order(world, number):
    ranked = []
    for source, records in world.sources.items():
        latest = 0
        for offset, record in enumerate(records):
            latest = max(latest, record.time_ms)
            if partitions_of([record.key], world.partitions)[0] == number:
                ranked.append((latest, not record.is_label, source.partition, offset, record))
    return [record for *_, record in sorted(ranked)]


@pytest.mark.parametrize("seed", range(30))
def test_a_backlog_is_applied_once_in_time_order_in_bounded_memory(make_world, monkeypatch, seed):
    rng, room = random.Random(seed), 1_500
    monkeypatch.setattr(routed_input, "HELD_BYTES", 2 * room)
    monkeypatch.setattr(routed_input, "LONGEST_REREAD_S", rng.choice([0, 1]))
    monkeypatch.setattr(routed_batches, "PIECE_BYTES", rng.choice([90, 10_000]))
    monkeypatch.setattr(source_buffer, "OPEN_RECORDS", rng.choice([1, 5, 100]))
    counts, jitter_ms = (rng.randint(1, 4), rng.randint(1, 4)), rng.choice([0, 0, 200])
    world = make_world(counts, partitions=rng.randint(1, 3))
    fill(world, rng, 300, counts, jitter_ms)
    learner, sources = Learner(world, rng.randrange(world.partitions)), list(world.sources)
    expected, speeds = in_time_order(world, learner.number), [rng.choice([1, 3, 10]) for _ in sources]

    for turn in range(5_000):
        if not learner.lag:
            break
        busy = set(rng.choices(sources, speeds, k=2))
        world.commit(*(world.route([source], rng.randint(1, 12)) for source in sorted(busy)), rng=rng)
        if turn < 200 and rng.random() < 0.02:
            world.router.positions[rng.choice(sources)] = Position(0)  # Its group offset has expired.
        learner.poll(rng.randint(1, 30))
        largest_batch = 12 * 80
        for buffers in learner.intake._buffers.sides:
            assert sum(own.held_bytes for own in buffers) <= 2 * room + (len(buffers) + 1) * largest_batch
        learner.apply(rng.randint(1, 40), runs=rng.randint(1, 3))
        if turn < 400 and rng.random() < 0.03:
            learner.restore()
        world.now_s += 0.001

    assert learner.applied == [(record.is_label, record.key) for record in expected]
    if not jitter_ms:
        plain = Driver(world.topology).send(*expected)
        assert (learner.driver.predictions, learner.driver.examples) == (plain.predictions, plain.examples)
        assert learner.driver.counts == plain.counts


def test_a_source_that_runs_far_ahead_is_read_again_and_not_held(make_world, monkeypatch):
    monkeypatch.setattr(routed_input, "HELD_BYTES", 4_000)
    world = make_world((2, 1))
    for i in range(2_000):
        world.produce(i % 2, row(i, i))
    learner = Learner(world)
    for _ in range(100):
        world.commit(world.route([Source(FEATURES, 0)], 10))
        learner.run_for(0)
    assert learner.applied == []
    assert learner.intake._buffers.sides[0][0].held_bytes < 3_000
    world.commit(world.route())
    learner.run_for(5)
    assert [int(key) for _, key in learner.applied] == list(range(2_000))
    assert world.rereads > 10


def test_idle_and_empty_sources_delay_no_prediction_and_need_no_rekeyer(make_world):
    world = make_world((3, 3))
    learner = Learner(world)
    learner.run_for(3)
    world.produce(1, row(1, 5_000))
    world.commit(world.route([Source(FEATURES, 1)]))
    learner.poll()
    learner.apply()
    assert learner.driver.counts == {"waiting": 1}
    assert learner.run_for(5) == {"defaulted": 1}


@pytest.fixture
def waiting(make_world):
    """Row 1 waits until 6,000."""
    world = make_world()
    learner = Learner(world)
    learner.run_for(3)
    world.produce(0, row(1, 5_000))
    world.commit(world.route())
    assert learner.run_for(0) == {"waiting": 1}
    return learner


def test_a_stalled_rekeyer_ends_no_wait_and_lets_no_later_label_past(waiting):
    world = waiting.world
    world.produce(1, label(1, 5_500))
    world.produce(0, row(2, 9_000), label(2, 9_500))
    world.commit(world.route([Source(FEATURES, 0), Source(LABELS, 0)]))
    assert waiting.run_for(60) == {"waiting": 1}
    assert waiting.lag == 3
    world.commit(world.route())
    assert waiting.run_for(6) == {"joined": 2, "matched": 2}
    assert waiting.lag == 0


def test_a_partition_that_is_added_is_waited_for(waiting):
    waiting.world.produce(2, label(1, 5_500))
    assert waiting.run_for(60) == {"waiting": 1}
    waiting.world.commit(waiting.world.route())
    assert waiting.run_for(6) == {"joined": 1, "matched": 1}


def test_no_wait_ends_while_the_sources_cannot_be_reached(waiting):
    waiting.world.reachable = False
    assert waiting.run_for(60) == {"waiting": 1}
    waiting.world.reachable = True
    assert waiting.run_for(4) == {"defaulted": 1}


def test_a_label_producer_that_reaches_one_partition_first_expires_no_row_of_another(make_world):
    world = make_world(features={"time_field": "t", "time_unit": "ms"}, time_field="t", time_unit="ms")
    learner = Learner(world)
    world.produce(0, row(1, 0, {"a": 1, "t": 5_000}))
    world.commit(world.route())
    learner.run_for(60)
    world.produce(0, label(2, 0, {"label": True, "t": 900_000}))
    world.commit(world.route())
    assert learner.run_for(5) == {"waiting": 1, "parked": 1}
    world.produce(1, label(1, 0, {"label": True, "t": 5_500}))
    world.commit(world.route())
    assert learner.run_for(15) == {"joined": 1, "matched": 1, "parked": 1}


def test_waits_end_under_steady_traffic_with_no_false_silence(make_world):
    world, rng = make_world((2, 3), silence=20), random.Random(1)
    learner = Learner(world)
    for step in range(100):
        time_ms = 600 * step
        world.produce(step % 2, *(row(50 * step + i, time_ms + i) for i in range(50)))
        world.produce(rng.randrange(2), *(label(50 * step + i, time_ms + 100 + i) for i in range(0, 50, 2)))
        world.commit(world.route())
        learner.run_for(0)
        # Seven steps of wait and grace, the step just sent, and one for which a batch extends the wait.
        assert learner.driver.counts["waiting"] <= 50 * 9
    assert learner.run_for(6) == {"joined": 2_500, "matched": 2_500, "defaulted": 2_500}
    assert learner.driver.alerts_of("labels_silent") == []


def lose_a_label(learner):
    world = learner.world
    world.produce(1, label(1, 5_500), label(3, 20_100))
    world.produce(0, row(2, 7_000), label(2, 7_100), row(3, 20_000), row(4, 20_200), label(5, 20_150))
    world.router.positions[Source(LABELS, 1)] = Position(1)
    world.commit(world.route())


def test_a_gap_stops_the_worker(waiting):
    lose_a_label(waiting)
    with pytest.raises(ClusterError, match=r"t\.labels partition 1 has a gap: offsets 0 to 0.*--accept-gap"):
        waiting.run_for(0)


def test_an_accepted_gap_gives_no_default_though_other_label_partitions_go_on(waiting):
    lose_a_label(waiting)
    waiting.accepted = [[0, 0], [0, 1]]
    waiting.restore()
    counts = waiting.run_for(6)
    assert [example["id"] for example in waiting.driver.examples] == ["4"]
    assert (counts["censored"], counts["defaulted"]) == (3, 1)
    assert [notice.kind for notice in waiting.intake.notices] == ["records_lost"]


def test_batches_made_for_another_partition_count_are_ignored(make_world):
    before, after = make_world(partitions=1), make_world(partitions=2)
    for world in (before, after):
        world.produce(0, *(row(i, i) for i in range(20)))
    after.commit(before.route(), after.route())
    learner = Learner(after)
    learner.run_for(3)
    assert [key for _, key in learner.applied] == [record.key for record in in_time_order(after, 0)]


def test_a_foreign_record_in_a_routed_topic_is_named(waiting):
    waiting.world.routed[Source("t.routed-labels", 0)].append((b"1", b"true"))
    with pytest.raises(StateError, match=r"Offset 0 of t\.routed-labels"):
        waiting.poll()
