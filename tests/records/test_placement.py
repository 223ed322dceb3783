"""A mismatch of the inputs' partitioners is named, and a correct set-up is never taken for one."""

import hashlib
import random
import zlib
from collections import defaultdict

import pytest

from tailrace.agents.worker.placement import PlacementCheck
from tailrace.kafka.log import open_log
from tailrace.kafka.sampling import Sampler
from tailrace.kafka.topics import Topics
from tailrace.records.decode import Decoder
from tailrace.records.placement import _fnv1a, mismatch
from tailrace.records.routing import partitions_of
from tests.streams import NOW_MS, label, raw, row, topology

SIZES = [2, 3, 6, 24]


def murmur2(key, count):
    return int(partitions_of([key], count)[0])


def crc32(key, count):
    return zlib.crc32(key) % count


def custom(key, count):
    return hashlib.md5(key).digest()[0] % count


def anywhere(key, count):
    return random.Random(b"salt" + key).randrange(count)


def verdict(rows, labels, partitions, **settings):
    """Each of `rows` and `labels` is (partition, key, id), or (partition, key, None) for a tombstone."""
    defined, sides = topology(features={"id_field": "id"}, **settings), []
    decoder = Decoder(defined)
    for placed, make, decode in ((rows, row, decoder.features), (labels, label, decoder.labels)):
        by_partition = defaultdict(list)
        for partition, key, row_id in placed:
            by_partition[partition].append(make(key, 0, row_id and {"id": row_id.decode(), "label": True}))
        sides.append({n: decode(raw(records), NOW_MS) for n, records in by_partition.items()})
    return mismatch(defined, *sides, partitions)


def ids(start=0, count=400):
    return [b"order-%d" % i for i in range(start, start + count)]


def user(row_id):
    return b"user-%d" % (zlib.adler32(row_id) * 7919 % 150)


def placed(row_ids, partitioner, count, key=lambda row_id: row_id):
    return [(partitioner(key(row_id), count), key(row_id), row_id) for row_id in row_ids]


@pytest.mark.parametrize("n", SIZES)
def test_java_against_librdkafka_is_named_though_no_label_is_seen_with_its_row(n):
    rows, labels = placed(ids(9_000), murmur2, n), placed(ids(0, 40), crc32, n)
    message = verdict(rows, labels, n)
    assert "t.features is partitioned by murmur2 (Java's default) and t.labels by CRC32" in message
    assert "`rekey: true`" in message
    assert verdict(rows, labels, n, rekey=True) is None
    assert verdict(rows, labels, n, check_placement=False) is None


def test_fnv1a_gives_the_published_hashes_as_sarama_takes_them():
    assert [_fnv1a(b"a"), _fnv1a(b"foobar")] == [2**32 - 0xE40C292C, 2**32 - 0xBF9CF968]


@pytest.mark.parametrize("n", SIZES)
def test_partitioners_of_the_users_own_that_disagree(n):
    message = verdict(placed(ids(), custom, n), placed(ids(), anywhere, n), n)
    assert "labels lie in another partition than their row: the id 'order-" in message


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("first_row", [0, 9_000])
def test_rows_keyed_by_something_else_or_by_nothing(n, first_row):
    labels = placed(ids(), murmur2, n)
    assert verdict(placed(ids(first_row), murmur2, n, user), labels, n)
    assert verdict([(i % n, None, row_id) for i, row_id in enumerate(ids(first_row))], labels, n)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("partitioner", [murmur2, crc32, custom])
@pytest.mark.parametrize("first_row", [0, 300, 9_000])
@pytest.mark.parametrize("key", [lambda row_id: row_id, user])
def test_producers_that_agree(n, partitioner, first_row, key):
    rows, labels = placed(ids(first_row), partitioner, n, key), placed(ids(), partitioner, n, key)
    tombstones = [(partition, own_key, None) for partition, own_key, _ in labels[:50]]
    assert verdict(rows + tombstones, labels + tombstones, n) is None
    assert verdict(rows, [(partition, None, row_id) for partition, _, row_id in labels], n) is None


@pytest.mark.parametrize("partitioner", [murmur2, crc32])
@pytest.mark.parametrize(("before", "n"), [(1, 2), (2, 3), (4, 6), (6, 24)])
@pytest.mark.parametrize("rows_before", [0, 200, 400])
@pytest.mark.parametrize("labels_before", [0, 100, 400])
def test_partitions_that_were_added_to_both(partitioner, before, n, rows_before, labels_before):
    def grown(old):
        return placed(ids()[:old], partitioner, before) + placed(ids()[old:], partitioner, n)

    assert verdict(grown(rows_before), grown(labels_before), n) is None


def test_partitions_added_long_ago_under_a_partitioner_of_the_users_own():
    rows = placed(ids(0, 300), custom, 2) + placed(ids(300, 300), custom, 3)
    assert verdict(rows, placed(ids(0, 600), custom, 3), 3) is None


def test_ids_that_are_unique_only_under_their_key():
    def shops(first_ids):
        return [(n, b"shop-%d" % n, i) for n, first in enumerate(first_ids) for i in ids(first, 100)]

    assert verdict(shops([1_000, 500]), shops([500, 0]), 2) is None


@pytest.mark.parametrize("n", SIZES)
def test_a_topic_that_is_shared_with_records_that_are_placed_otherwise(n):
    ours, others = placed(ids(0, 80), murmur2, n), placed(ids(9_000), anywhere, n)
    assert verdict(ours, others + ours, n) is None
    assert verdict(others + ours, ours, n) is None


def test_a_few_records_or_a_few_strays_show_nothing():
    rows = placed(ids(), murmur2, 2)
    assert verdict(rows, placed(ids(0, 9), crc32, 2), 2) is None
    assert verdict(rows, placed(ids(), murmur2, 2) + placed(ids(0, 30), anywhere, 2), 2) is None
    assert verdict(rows, [], 2) is None


@pytest.mark.parametrize(("unfound", "looks"), [(0, range(1)), (5, range(1)), (50, range(8, 16))])
def test_the_topics_are_sampled_rarely_where_orphans_are_normal(monkeypatch, unfound, looks):
    watch, looked = PlacementCheck(open_log(topology(), "127.0.0.1:1"), 6), []
    monkeypatch.setattr(Topics, "input_counts", lambda topics: (6, 6))
    monkeypatch.setattr(Sampler, "latest", lambda sampler, topic: looked.append(topic) or {})
    for _ in range(5_000):
        watch.applied(100, unfound)
    assert len(looked) in looks
