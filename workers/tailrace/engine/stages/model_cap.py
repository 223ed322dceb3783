"""Says once that `model_per` has met more segments than it has sets of members for."""

from collections.abc import Mapping
from typing import Any

from tailrace.engine.stages.stage import Observed, Played, Setting
from tailrace.learners.per_segment import Key
from tailrace.records.outputs import Notice


class ModelSets:
    def __init__(self, setting: Setting) -> None:
        topology, self._table = setting.topology, setting.table
        assert topology.model_per
        self._fields, self._most = topology.model_per.fields, topology.model_per.max_models
        self._columns = list(map(topology.features.categories.index, self._fields))
        self._seen: set[Key] = set()

    def observe(self, played: Played, observed: Observed) -> None:
        if len(self._seen) > self._most:
            return
        steps = played.steps
        codes = self._table["categories"][steps.slots[steps.predicted]][:, self._columns]
        keys: list[Key] = list(map(tuple, codes.tolist()))
        for key in dict.fromkeys(keys):
            if min(key) >= 0:
                self._seen.add(key)
            if len(self._seen) > self._most:
                step = int(steps.predicted[keys.index(key)])
                observed.alerts.append(self._notice().at(steps.first + step + 1, int(steps.clocks_ms[step])))
                return

    def _notice(self) -> Notice:
        message = (
            f"Over {self._most} values of {' and '.join(self._fields)} have come (model_per.max_models)."
        )
        return Notice("models_capped", f"{message} New ones share one set of members.", {})

    def state(self) -> dict[str, Any]:
        return {"seen": sorted(self._seen)}

    def load(self, state: Mapping[str, Any]) -> None:
        self._seen = set(map(tuple, state["seen"]))
