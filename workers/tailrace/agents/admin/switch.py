"""Switches a stopped topology to `rekey: true`, with its models, its figures and its place in the inputs.

Every partition is first committed under the old topology, so the group's offsets say where the routing
starts. A run that is cut short is therefore finished by running it again.
"""

from collections.abc import Callable

from confluent_kafka import TopicPartition

from tailrace.agents.admin.stopped import StoppedJob
from tailrace.agents.rekey.rekeyer import rewind
from tailrace.agents.rekey.windows import Followed, WindowSnapshots
from tailrace.engine.partition import Partition
from tailrace.errors import ClusterError, ConfigError, StateError
from tailrace.kafka.reader import TIMEOUT_S
from tailrace.state.framing import START_AGAIN
from tailrace.state.origin import Origin
from tailrace.state.segments import Cursor, Offsets
from tailrace.topology import Topology


class Switch(StoppedJob):
    """Works on the journal under one topology. The old one is a second `Switch`."""

    def to_rekey(self, tell: Callable[[str], object]) -> None:
        topology, journal = self._topology, self._topology.journal_topic
        if not topology.rekey:
            raise ConfigError("Set `rekey: true` in the topology first.")
        if not (count := self._topics.partition_counts(journal).get(journal)):
            raise ClusterError(f"{journal} does not exist, so there is no state. Just start the workers.")
        self._require_stopped()
        old = Switch(topology.model_copy(update={"rekey": False}), self._settings, self._stack)
        self._topics.prepare()
        for job in (old, self):
            job._writer.register()
            job._origin = Origin.of(job._topology, job._topics.input_ids(), count)

        origins = [old._stored_origin(number, count) for number in range(count)]
        was_routed = [origin and bool(origin.design.get("rekey")) for origin in origins]
        if True in was_routed and False not in was_routed:
            tell(f"{topology.name} is already rekeyed.")
            return
        left = [number for number in range(count) if not was_routed[number]]
        for number in left:
            old._settle(number, None)
        clocks_ms = [(old if n in left else self)._commit_place(n) for n in range(count)]
        cursor = old._places(count)
        for number in left:
            state = old._restored(number)
            self._hand_over_windows(number, state.partition, cursor[0][number])
            state.partition = _doubting(state.partition, topology, max(clocks_ms))
            state.origin, state.offsets, state.cursor, state.marks = self._origin, Offsets(0, 0), cursor, []
            self._snapshot(number, state)
        rewind(topology, self._settings, [cursor], count)
        tell(f"{topology.name} is rekeyed, with {count} partitions. Start the workers.")

    def _commit_place(self, number: int) -> int:
        """The group's offsets may have expired. Return the partition's clock."""
        state = self._restored(number)
        self._commit(number, state, [], [])
        return state.partition.join.clock_ms

    def _hand_over_windows(self, number: int, partition: Partition, offset: int) -> None:
        """The rekeyer goes on with them. The input may no longer hold the rows that they cover."""
        if windows := partition.pending.windows:
            snapshots = WindowSnapshots(self._topology, self._topics, self._reader, self._transactions)
            snapshots.save(number, Followed(windows, offset, offset), self._group.consumer_group_metadata())

    def _places(self, count: int) -> Cursor:
        sides = [[TopicPartition(topic, n) for n in range(count)] for topic in self._topology.input_topics]
        cursor = [[part.offset for part in self._group.committed(side, 12 * TIMEOUT_S)] for side in sides]
        if min(map(min, cursor)) < 0:
            raise StateError(
                f"Only some partitions of {self._topology.name} are rekeyed, and the group no longer says "
                f"how far they had read. {START_AGAIN}"
            )
        return cursor


def _doubting(old: Partition, topology: Topology, until_ms: int) -> Partition:
    """A row from before this time may lie apart from its label, so it must not get the default one."""
    new = Partition(topology, old.spilled)
    new.load(old.state())
    new.join.doubt_rows_before(until_ms + 1)
    return new
