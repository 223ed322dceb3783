"""Brings entries of format 3 into the current layout, as plain data."""

from typing import Any

import numpy as np

from tailrace.engine.join import LEDGERS
from tailrace.engine.join.join import new_records
from tailrace.engine.join.outcomes import OUTCOMES, TALLY
from tailrace.topology import Topology
from tailrace.topology.non_finite import with_non_finite

Data = dict[str, Any]

OLD_SILENCE = "format3_silence"
"""The key of the old rules' own record in the join's state. The join does not load it."""


def current_snapshot(data: Data, topology: Topology) -> Data:
    """What the current join knows of the label stream stays blank until the hand-over."""
    _mend_nulls(data["origin"], topology)
    partition = data["partition"]
    old = partition["join"]

    join: Data = new_records()
    for name in old["progress"].dtype.names:
        join["progress"][name] = old["progress"][name]
    join["tally"] = np.zeros(len(OUTCOMES), TALLY)
    join["tally"][: len(old["tally"])] = old["tally"]
    join["samples"] = (None, None)
    join[OLD_SILENCE] = old["silence"]

    partition["join"] = join | {name: old[name] for name in LEDGERS}
    partition["label_field_seen"] = None
    if budget := partition["budget"]:
        budget["next_alert_period"] = budget.pop("next_alert_slot")
        budget["accounts"]["period"] = budget["accounts"].pop("slot")
        budget["accounts"]["risk_periods"] = budget["accounts"].pop("risk_slots")
    data["spilled"] = data.pop("shelved")
    return data


def current_segment(data: Data, topology: Topology) -> Data:
    """Every record's own time was believed."""
    for run in data["runs"]:
        if "origin" in run:  # A redeploy has no records.
            _mend_nulls(run["origin"], topology)
            continue
        run["max_expirations"] = run.pop("most_ended")
        run["ahead_ms"] = np.zeros_like(run["times_ms"])
        for side in ("rejected_rows", "rejected_labels"):
            run[side] = [(position, row_id, 0) for position, row_id in run[side]]
    return data


def _mend_nulls(origin: Data, topology: Topology) -> None:
    """A setting such as `.inf` was stored as null. If the topology has one there, that is no edit."""
    origin["design"] = with_non_finite(origin["design"], topology.design())
