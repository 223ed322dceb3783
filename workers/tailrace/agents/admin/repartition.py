"""Gives a stopped topology more partitions: partition p of n splits into p, p + n, p + 2n and so on.

A partition's own snapshot is written after those of its new parts, and workers refuse it until then.
So a run that is cut short is finished by running it again.
"""

from collections.abc import Callable
from dataclasses import replace

from tailrace.agents.admin.misplaced import Place, placement_of
from tailrace.agents.admin.stopped import StoppedJob
from tailrace.agents.rekey.rekeyer import rewind
from tailrace.engine.split import keep_share
from tailrace.errors import ClusterError, ConfigError
from tailrace.records.routing import partitions_of
from tailrace.state.journal import Journalled
from tailrace.state.origin import Origin
from tailrace.state.segments import Offsets


class Repartition(StoppedJob):
    def run(
        self,
        wanted: int | None,
        partitioner: str | None,
        tell: Callable[[str], object],
        accept_gap: bool = False,
    ) -> None:
        topology, journal = self._topology, self._topology.journal_topic
        journalled = self._topics.partition_counts(journal).get(journal)
        if journalled is None:
            raise ClusterError(
                f"{journal} does not exist, so there is nothing to move. Just start the workers."
            )
        new = self._new_count(wanted)
        origins = [self._stored_origin(n, journalled) for n in range(journalled)]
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
        self._require_stopped()
        place = _by_id(new) if topology.rekey else placement_of(topology, self._reader, old, new, partitioner)
        self._writer.register()
        self._origin = Origin.of(topology, self._topics.input_ids(), old)

        unsplit = [n for n in range(old) if counts[n] != new]
        for number in unsplit:
            self._settle(number, None if topology.rekey else place, accept_gap)
        self._topics.grow(new)
        self._connect()  # The clients so far know the old counts.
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
            rewind(topology, self._settings, cursors, new)
        tell(
            f"{topology.name} has {new} partitions. Start the workers"
            + (", and restart the trainer." if topology.retrain else ".")
        )

    def _new_count(self, wanted: int | None) -> int:
        if self._topology.rekey:
            if wanted is None:
                raise ConfigError("With rekey, --partitions says how many partitions the models should have.")
            return wanted
        count = self._topics.input_partitions()
        if wanted not in (None, count):
            raise ConfigError(
                f"The inputs have {count} partitions. First give both {wanted}, with kafka-topics --alter."
            )
        return count

    def _split(self, number: int, part: int, new: int, place: Place) -> Journalled:
        state, column = self._restored(number), "ids" if self._topology.rekey else "keys"
        keep_share(state.partition, column, lambda names: place(names) == part, is_new=part != number)
        state.origin, state.marks = replace(state.origin, partitions=new), []
        if part != number:
            state.framing, state.offsets = self._journal(part).framing, Offsets(0, 0)
            for page in state.spilled.pages:
                page.journal = None
        self._snapshot(part, state)
        return state


def _by_id(partitions: int) -> Place:
    return lambda ids: partitions_of([row_id.encode() for row_id in ids], partitions)
