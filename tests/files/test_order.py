"""When each row and label of a file arrives."""

import random
import tracemalloc
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from tailrace.errors import ConfigError, DataError
from tailrace.records.files import delimited, spool
from tests.datafiles import TIMED, events_of, second, write_csv
from tests.streams import topology


@pytest.fixture(params=["whole", "in small pieces"])
def order_of(request, tmp_path, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(delimited, "CHARACTERS_PER_BLOCK", 100)
        monkeypatch.setattr(delimited, "MOST_LINES_ABOVE_HEADER", 1)
        monkeypatch.setattr(spool, "ROWS_PER_PIECE", 2)
        monkeypatch.setattr(spool, "FEWEST_ROWS_OUT", 1)

    def order_of(rows, delay=None, **settings):
        path = write_csv(tmp_path / "data.csv", [{"a": 1, "b": 2, "label": 1} | row for row in rows])
        events = events_of(path, topology(**settings), delay)
        return " ".join(
            {"row": "x", "label": "y", "reject": "!"}[kind] + str(name) for kind, name, *_ in events
        )

    return order_of


def test_with_no_times_rows_are_1_ms_apart_and_each_label_follows_its_row(tmp_path):
    path = write_csv(tmp_path / "data.csv", [{"a": 1, "b": "", "label": y} for y in ("True", "", "0")])
    assert events_of(path, topology()) == [
        ("row", "0", 0, [1, None]),
        ("label", "0", 1, True),
        ("row", "1", 1, [1, None]),
        ("row", "2", 2, [1, None]),
        ("label", "2", 3, False),
    ]


@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        (None, "x0 y0 x1 x2 y2 x3 y3 x4 y4"),
        (1, "x0 y0 x1 x2 y2 x3 y3 x4 y4"),
        (2, "x0 x1 y0 x2 x3 y2 x4 y3 y4"),
        (99, "x0 x1 x2 x3 x4 y0 y2 y3 y4"),
    ],
)
def test_a_delay_counts_rows_even_where_they_share_a_time(order_of, delay, expected):
    rows = [{"at": second(0), "label": "" if i == 1 else 1} for i in range(5)]
    assert order_of(rows, delay, features={"time_field": "at"}) == expected


def test_labels_merge_by_their_own_times_and_come_first_on_a_tie(order_of):
    rows = [{"at": second(at), "known": second(known)} for at, known in [(0, 9), (1, 2), (2, 3), (4, 0)]]
    assert order_of(rows, **TIMED) == "y3 x0 x1 y1 x2 y2 x3 y0"


def test_rows_out_of_order_are_sorted_and_keep_their_ids(order_of):
    rng = random.Random(1)
    times = [(at := rng.randrange(30), at + rng.randrange(-2, 20)) for _ in range(100)]
    events = [(at, 1, i) for i, (at, _) in enumerate(times)] + [(t, 0, i) for i, (_, t) in enumerate(times)]
    expected = " ".join("yx"[is_row] + str(i) for _, is_row, i in sorted(events))
    assert order_of([{"at": second(at), "known": second(known)} for at, known in times], **TIMED) == expected


def test_a_row_with_no_time_keeps_its_place_in_a_delay(order_of):
    rows = [{"at": at} for at in ("", second(1), "never", second(3))]
    assert order_of(rows, 2, **TIMED) == "!2 x1 y0 !4 y1 x3 y2 y3"


def test_ids_keep_their_text(order_of):
    rows = [{"id": "007"}, {"id": "NA"}, {"id": ""}]
    assert order_of(rows, features={"id_field": "id"}) == "x007 y007 xNA yNA !4 !4"


def test_one_name_for_both_times_is_the_rows_time(order_of):
    rows = [{"at": second(0)}, {"at": second(0)}]
    assert order_of(rows, features={"time_field": "at"}, labels={"time_field": "at"}) == "x0 y0 x1 y1"


def test_a_label_time_is_needed_unless_there_is_a_delay(order_of):
    with pytest.raises(DataError, match=r"no column 'known'.*--delay"):
        order_of([{"at": second(0)}], **TIMED)
    with pytest.raises(ConfigError, match=r"features\.time_field, or give --delay"):
        order_of([{"known": second(0)}], labels={"time_field": "known"})
    assert order_of([{"at": second(0)}], 1, **TIMED) == "x0 y0"


def test_sorting_holds_a_small_part_of_the_rows():
    ranks = np.random.default_rng(1).permutation(1_000_000)
    with closing(spool.SortedTables()) as tables:
        for run in np.split(ranks, 40):
            tables.add(pa.table({"rank": run, "line": run}))
        before, most, count = pa.total_allocated_bytes(), 0, 0
        tracemalloc.start()
        for table in tables:
            assert np.array_equal(table["rank"], np.arange(count, count + len(table)))
            count += len(table)
            most = max(most, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert count == len(ranks)
    assert most < 2 * ranks.nbytes / 4
