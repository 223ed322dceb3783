"""Labels that a file writes in ways of its own."""

import pytest

from tailrace.records.files.datafile import open_data_file
from tailrace.records.files.messages import messages
from tests.datafiles import TIMED, events_of, table, write_csv, write_jsonl
from tests.streams import topology


def with_default(default, task="binary", **labels):
    return topology(task=task, **TIMED | {"labels": TIMED["labels"] | {"default": default} | labels})


def outcomes(path, settings):
    """The ids of the labels, and the reasons of the rejects."""
    events = events_of(path, settings)
    labelled = [event[1] for event in events if event[0] == "label"]
    return labelled, [event[2] for event in events if event[0] == "reject"]


@pytest.mark.parametrize(("name", "write"), [("log.csv", write_csv), ("log.jsonl", write_jsonl)])
@pytest.mark.parametrize("empty", [None, "", "NULL"])
@pytest.mark.parametrize(
    ("settings", "default", "other"),
    [
        (with_default(False), 0, 1),
        (with_default(False, map={"no": False, "yes": True}), "No", "yes"),
        (with_default("kept", "multiclass"), "kept", "returned"),
        (with_default(0, "regression"), "0.0", 12.5),
    ],
)
def test_the_default_with_no_time_is_no_label(tmp_path, name, write, empty, settings, default, other):
    rows = table(3)
    rows[0] |= {"label": default, "known": empty}
    rows[1] |= {"label": other}
    rows[2] |= {"label": default}
    path = write(tmp_path / name, rows)
    assert outcomes(path, settings) == (["1", "2"], [])
    with open_data_file(path, settings) as data:
        assert [sent.key for sent in messages(data) if sent.is_label] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("settings", "cells", "words"),
    [
        (with_default(False), {"label": 1, "known": ""}, "field 'known' is missing"),
        (with_default(False), {"label": 0, "known": "soon"}, "field 'known' is not an ISO 8601 time"),
        (topology(**TIMED), {"label": 0, "known": ""}, "field 'known' is missing"),
        (topology(task="multiclass", **TIMED), {"label": '{"label": "a"}'}, "JSON document inside a string"),
    ],
)
def test_other_faulty_labels_are_rejected(tmp_path, settings, cells, words):
    rows = table(2)
    rows[0] |= cells
    labelled, (reason,) = outcomes(write_csv(tmp_path / "log.csv", rows), settings)
    assert labelled == ["1"]
    assert words in reason
