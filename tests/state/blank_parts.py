"""Shows that the recordings notice a lost part: `python -m tests.state.blank_parts`.

Each part of each snapshot is in turn replaced by that of a partition that has seen nothing, which is what a
`load` that misses its state leaves behind. The journal is then opened and compared as usual.
"""

import sys
from collections import Counter, defaultdict
from functools import reduce
from operator import getitem

import numpy as np
import pytest

from tailrace.engine.partition import Partition
from tailrace.packing import pack, unpack
from tailrace.state.framing import SNAPSHOT
from tailrace.state.origin import Origin
from tailrace.state.replay import Replayer
from tailrace.topology import parse_topology
from tests.state.recording import FRAMING, differences, go_on, names, opened, stored

GROUPS = {
    ("models",),
    ("models", "members"),
    ("pending",),
    ("stages",),
    ("stages", "states"),
    ("stages", "states", "drift"),
    ("stages", "states", "retraining"),
    ("stages", "states", "retraining", "contests"),
}
"""Their items are blanked one by one."""
NO_ROWS = {"stored_pages": [], "layouts": []}


def snapshot_of(recording):
    """As the current code reads it, before it is loaded."""
    defined = parse_topology(recording["topology"])
    (entry,) = (entry for entry in FRAMING.entries(recording["journal"]) if entry.kind == SNAPSHOT)
    snapshot = Replayer(defined, Origin.of(defined, []), FRAMING, None, None).snapshot(entry)
    return snapshot, snapshot.origin.topology(defined, "the recording")


def blanks(state, fresh, path=()):
    """Yield the path of each part that holds anything, and what a fresh partition has there."""
    state, fresh = (each["data"] if "kind" in each else each for each in (state, fresh))
    for key in state:
        here = (*path, key)
        if here in GROUPS:
            yield from blanks(state[key], fresh[key], here)
        elif state[key] is not None and pack(state[key]) != pack(fresh[key]):
            yield here, fresh[key]


def parts_of(recording):
    snapshot, defined = snapshot_of(recording)
    stored = snapshot.partition
    loaded = Partition(defined)
    loaded.load(snapshot_of(recording)[0].partition)
    # Compiled code checks no bounds, so parts must still agree on their sizes: the models keep their classes,
    # the join loses only its counts, and the table keeps its rows but not what is in them.
    partition = Partition(defined)
    partition.models.widen(loaded.models.width)
    partition.models.encodings.classes = loaded.classes
    partition.compile()
    fresh = unpack(pack(partition.state()))["data"]
    # An old layout always differs from the current one, so they are compared once it has been loaded.
    held = dict(blanks(unpack(pack(loaded.state()))["data"], fresh))
    fresh["join"] = stored["join"] | {"tally": fresh["join"]["data"]["tally"]}
    fresh["pending"]["data"]["columns"] = {
        name: np.zeros_like(column) if isinstance(column, np.ndarray) else column
        for name, column in stored["pending"]["columns"].items()
    }
    parts = {path: blank for path, blank in blanks(stored, fresh) if path in held}
    return parts | ({("spilled",): NO_ROWS} if snapshot.spilled["stored_pages"] else {})


def verdict(recording, path, blank):
    read = Replayer.snapshot

    def with_blank(replayer, entry):
        snapshot = read(replayer, entry)
        if path == ("spilled",):
            snapshot.spilled = blank
        else:
            reduce(getitem, path[:-1], snapshot.partition)[path[-1]] = blank
        return snapshot

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Replayer, "snapshot", with_blank)
        try:
            outputs = go_on(opened(recording))
        except Exception:
            return "raised"
    return "differed" if any(differences(recording["outputs"], outputs)) else "unnoticed"


def main():
    verdicts = defaultdict(dict)
    for name in sys.argv[1:] or names():
        recording = stored(name)
        assert not any(differences(recording["outputs"], go_on(opened(recording)))), f"{name} fails as it is"
        for path, blank in parts_of(recording).items():
            verdicts["/".join(path)][name] = verdict(recording, path, blank)

    for part, found in sorted(verdicts.items()):
        missed = [name for name, outcome in found.items() if outcome == "unnoticed"]
        print(f"{part:45} noticed in {len(found) - len(missed):2} of {len(found):2}", *missed)
    print(dict(Counter(outcome for found in verdicts.values() for outcome in found.values())))
    never = [part for part, found in verdicts.items() if set(found.values()) == {"unnoticed"}]
    print(f"{len(verdicts) - len(never)} of {len(verdicts)} parts are noticed in some recording.", *never)
    return bool(never)


if __name__ == "__main__":
    sys.exit(main())
