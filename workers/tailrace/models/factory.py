"""Makes fresh players and ensembles from what a topology names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.learners.per_segment import PerSegment
from tailrace.learners.registry import ENSEMBLES, default_ensemble
from tailrace.learners.scikit.frozen import Frozen
from tailrace.learners.tape import Ensemble, Layout, Player
from tailrace.models.adapters.frozen import FrozenPlayer
from tailrace.models.adapters.river import ImportedPlayer
from tailrace.models.adapters.unsupervised import UnsupervisedPlayer
from tailrace.models.building import build_model, build_settings, construct, locate, require_settings
from tailrace.models.vocabulary import Vocabulary
from tailrace.topology import Topology
from tailrace.topology.sections import Step
from tailrace.topology.values import Class


@dataclass(frozen=True)
class ModelFactory:
    topology: Topology
    layout: Layout
    vocabularies: Mapping[str, Vocabulary]
    classes: Sequence[Class]
    """This and the vocabularies are the partition's own, and grow."""

    def player(self, name: str, steps: list[Step]) -> Player:
        player: Player = self._for_each_segment(partial(self._one_player, f"models.{name}", steps))
        return player

    def _one_player(self, key: str, steps: list[Step]) -> Any:
        model = build_model(self.topology, key, steps)
        if hasattr(type(model), "player"):
            return construct(key, model.player, self.layout)
        one_hot = all(step.categories == "one_hot" for step in steps)
        given = (model, self.topology, self.vocabularies, self.classes, one_hot)
        if self.topology.is_unsupervised:
            return UnsupervisedPlayer(self.layout, *given)
        return construct(key, FrozenPlayer if isinstance(model, Frozen) else ImportedPlayer, *given)

    def ensemble(self, voices: Sequence[str], naive: Sequence[str], has_portfolio: bool) -> Ensemble:
        chosen = self.topology.ensemble
        use = chosen.use if chosen else default_ensemble(self.layout.task, has_portfolio)
        factory = locate("ensemble", use, ENSEMBLES)
        settings = build_settings(self.topology, "ensemble", chosen.settings if chosen else {})
        parameters = inspect.signature(factory).parameters
        require_settings("ensemble", use, settings, dict(list(parameters.items())[2:]))
        settings.setdefault("naive", tuple(naive))
        if "classes" in parameters:
            settings["classes"] = self.classes
        make = partial(construct, f"ensemble: {use}", factory, self.layout, tuple(voices), **settings)
        ensemble: Ensemble = self._for_each_segment(make)
        return ensemble

    def _for_each_segment(self, make: Callable[[], Any]) -> Any:
        if (per := self.topology.model_per) is None:
            return make()
        return PerSegment(make, segment_columns(self.topology), per.max_models)


def segment_columns(topology: Topology) -> list[int]:
    """The columns of the categories that `model_per` names."""
    return (
        [topology.features.categories.index(name) for name in topology.model_per.fields]
        if topology.model_per
        else []
    )
