"""Gives a stopped topology more partitions: partition p of n splits into p, p + n, p + 2n and so on.

A partition's own snapshot is written after those of its new parts, and workers refuse it until then.
So a run that is cut short is finished by running it again.
"""

from collections.abc import Callable
from dataclasses import replace

from tailrace.agents.admin.misplaced import Place, apply_misplaced, placement_of
from tailrace.agents.admin.stopped import StoppedJob
from tailrace.agents.rekey.rekeyer import rewind
from tailrace.engine.split import keep_share
from tailrace.errors import ConfigError
from tailrace.records.encode import Encoder
from tailrace.records.routing import partitions_of
from tailrace.state.journal import Journalled
from tailrace.state.segments import Offsets


class Repartition(StoppedJob):
    def run(
        self,
        wanted: int | None,
        partitioner: str | None,
        tell: Callable[[str], object],
        accept_gap: bool = False,
    ) -> None:
        topology = self.topology
        journalled = self.journalled_partitions()
        new = self._new_count(wanted)
        origins = [self.stored_origin(n) for n in range(journalled)]
        counts = [origin.partitions if origin else None for origin in origins]
        old = min(filter(None, counts), default=journalled)
        if old == new == journalled:
            tell(f"{topology.name} already has {new} partitions.")
            return
        if new % old or new < journalled:
            raise ConfigError(
                f"{old} partitions can only split into a multiple of {old}, such as "
                f"{old * (max(new, journalled) // old + 1)}, and not into {new}."
            )
        self.require_stopped()
        reader = self.kafka.reader
        place = _by_id(new) if topology.rekey else placement_of(topology, reader, old, new, partitioner)
        self.prepare(old)

        unsplit = [n for n in range(old) if counts[n] != new]
        for number in unsplit:
            state = self.settle(number)
            if not topology.rekey:
                self.pass_gaps(number, state, accept_gap)
                self._apply_misplaced(number, state, place)
        self.kafka.topics.grow(new)
        self.use(self.kafka.another())  # The clients so far know the old counts.
        cursors = []
        for number in unsplit:
            waiting = {}
            for part in reversed(range(number, new, old)):
                state = self._split(number, part, new, place)
                waiting[part] = state.partition.counts["waiting"]
            cursors.append(state.cursor)
            moved = ", ".join(f"{rows:,} in {part}" for part, rows in sorted(waiting.items()))
            tell(f"Partition {number}: its waiting rows are now {moved}.")
        if topology.rekey and len(cursors) == old:
            rewind(self.kafka, cursors, new)
        tell(
            f"{topology.name} has {new} partitions. Start the workers"
            + (", and restart the trainer." if topology.retrain else ".")
        )

    def _new_count(self, wanted: int | None) -> int:
        if self.topology.rekey:
            if wanted is None:
                raise ConfigError("With rekey, --partitions says how many partitions the models should have.")
            return wanted
        count = self.kafka.topics.input_partitions()
        if wanted not in (None, count):
            raise ConfigError(
                f"The inputs have {count} partitions. First give both {wanted}, with kafka-topics --alter."
            )
        return count

    def _apply_misplaced(self, number: int, state: Journalled, place: Place) -> None:
        encoder = Encoder(self.topology, number)
        for applied, offsets in apply_misplaced(state, number, self.kafka.reader, place):
            self.commit(number, state, list(encoder.all(applied.outputs).items()), state.segment(offsets))

    def _split(self, number: int, part: int, new: int, place: Place) -> Journalled:
        state, column = self.restored(number), "ids" if self.topology.rekey else "keys"
        keep_share(state.partition, column, lambda names: place(names) == part, is_new=part != number)
        state.origin, state.marks = replace(state.origin, partitions=new), []
        if part != number:
            state.framing, state.offsets = self.journal(part).framing, Offsets(0, 0)
            for page in state.spilled.pages:
                page.journal = None
        self.snapshot(part, state)
        return state


def _by_id(partitions: int) -> Place:
    return lambda ids: partitions_of([row_id.encode() for row_id in ids], partitions)
