"""`ensemble: holdout`: the labelled rows that no member learns, and on which all are examined."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.errors import ConfigError
from tailrace.learners.ensembles import Holdout
from tailrace.learners.tape import Layout, Tape
from tailrace.learners.window import Window
from tailrace.models.member import Member
from tailrace.topology import Topology

Errors = dict[int, str]
"""What a member raised, by step."""


class Reserve:
    def __init__(self, topology: Topology, layout: Layout, size: int) -> None:
        for key, given, why in (
            ("model_per", topology.model_per, "keeps one set of rows aside for all segments"),
            ("labels.early", topology.labels.early, "sets a row aside at its one true label"),
            ("labels.sample_negatives", topology.labels.sample_negatives < 1, "needs a fair sample of rows"),
        ):
            if given:
                raise ConfigError(f"ensemble: holdout {why}, so it cannot go with {key}. Use prequential.")
        try:
            self.rows = Window(layout, size)
        except ValueError as fault:
            raise ConfigError(f"ensemble: holdout: {fault}.") from None
        self._fields = topology.features.model_dump_json(include={"fields"})

    def conduct(
        self,
        rule: Holdout,
        members: Sequence[Member],
        tape: Tape,
        width: int,
        play: Callable[[Tape], list[Errors]],
    ) -> list[Errors]:
        """Have the members `play` the tape without the rows that are set aside. Return each one's errors."""
        if not len(tape.rows):
            return play(tape)  # That is how a worker has them compiled.
        errors: list[Errors] = [{} for _ in members]

        def teach(steps: Ints, aside: Ints) -> None:
            raised = play(tape._replace(rows=tape.rows[steps], labels=tape.labels[steps]))
            for own, new in zip(errors, raised, strict=True):
                own |= {int(steps[step]): error for step, error in new.items()}
            # A member that is being rebuilt learns from the examples, which hold every row.
            if all(member.answers for member in members):
                self.rows.add(tape, aside)

        def examine() -> tuple[Floats, Floats]:
            lessons = self.rows.latest()
            questions = lessons._replace(labels=np.full(len(lessons.rows), np.nan))
            votes = np.full((len(lessons.rows), members[-1].voices.stop, width), np.nan)
            for member in members:
                notes = np.zeros((len(votes), member.player.note_width), np.float32)
                member.player.play(questions, notes, votes, member.voices.start)
            return lessons.labels, votes

        rule.conduct(tape, teach, examine)
        return errors

    def state(self) -> dict[str, Any]:
        return {"fields": self._fields, "rows": self.rows.state()}

    def load(self, state: Mapping[str, Any]) -> None:
        if state["fields"] == self._fields:
            self.rows.load(state["rows"])
