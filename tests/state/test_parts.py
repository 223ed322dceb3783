"""Parts declare their state. A change to one migrates that part alone, and cannot pass unnoticed."""

import json

import numpy as np
import pytest

from tailrace.compiled import Floats
from tailrace.engine.stages.threshold import ThresholdStage
from tailrace.errors import StateError
from tailrace.models.guard import OutputGuard
from tailrace.packing import pack, unpack
from tailrace.parts import NewerState, Part, Stored
from tests.state.simulation import Simulation, messy_stream
from tests.streams import topology
from tools import state_schema


class Mean(Part, kind="mean of a test"):
    total: Stored[float] = 0.0
    count: Stored[int] = 0


class LaterMean(Part, kind="mean of a test", version=3):
    sums: Stored[Floats]

    @classmethod
    def migrated(cls, data, version):
        if version == 1:
            return {"sum": data["total"], "count": data["count"]}
        return {"sums": np.array([data["sum"], data["count"]])}


class Means(Part, kind="means of a test"):
    by_name: Stored[dict[str, Part]]

    def __init__(self, mean):
        self.by_name = {"a": mean}


def test_a_nested_part_migrates_through_each_version_while_its_parent_stays():
    old, new = Means(Mean()), Means(LaterMean())
    old.by_name["a"].total, old.by_name["a"].count = 7.5, np.int64(3)
    new.load(unpack(pack(old.state())))
    assert new.by_name["a"].sums.tolist() == [7.5, 3]
    assert new.state()["version"] == old.state()["version"]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"version": 2}, NewerState, "by a newer Tailrace"),
        ({"kind": "other"}, ValueError, "the state of other"),
        ({"data": {"total": 1.0}}, ValueError, "differ in .'count'"),
        ({"data": {"total": 1.0, "count": 1, "more": 1}}, ValueError, "differ in .'more'"),
        ({"data": {"total": "1", "count": 1}}, Exception, "Expected `float`"),
    ],
)
def test_a_state_that_does_not_fit_is_never_half_taken_in_silence(change, error, words):
    with pytest.raises(error, match=words):
        Mean().load(Mean().state() | change)


@pytest.mark.parametrize("kind", ["output_guard", "member's model"])
def test_a_worker_refuses_a_part_of_a_newer_release_and_does_not_start_it_afresh(kind, monkeypatch):
    run = Simulation(topology(models={"m": "linear"}), messy_stream("binary", 0, 50), None).run()
    part = OutputGuard if kind == "output_guard" else type(run.state.partition.models.first.model)
    with monkeypatch.context() as later:
        later.setattr(part, "part_version", part.part_version + 1)
        run.write_snapshot()
    with pytest.raises(StateError, match=r"by a newer Tailrace\. Upgrade"):
        run.restore()


def published_schema():
    return json.loads(state_schema.PATH.read_text())


def test_the_schema_of_the_state_is_not_stale():
    published = published_schema()
    entries = state_schema.current(published)
    assert state_schema.faults(published, entries) == []
    assert entries == published, "run `make generated`"


def test_the_schema_cannot_be_regenerated_for_a_change_with_no_new_version(monkeypatch):
    published = published_schema()
    monkeypatch.setattr(ThresholdStage, "_stored", {"latest_scores": ThresholdStage._stored["recent_scores"]})
    (fault,) = state_schema.faults(published, state_schema.current(published))
    assert "threshold" in fault
    monkeypatch.setattr(ThresholdStage, "part_version", ThresholdStage.part_version + 1)
    assert state_schema.faults(published, state_schema.current(published)) == []
