"""Switches a stopped topology to `rekey: true`, with its models, its figures and its place in the inputs.

Every partition is first committed under the old topology, so the group's offsets say where the routing
starts. A run that is cut short is therefore finished by running it again.
"""

from collections.abc import Callable

from tailrace.agents.admin.stopped import StoppedJob
from tailrace.agents.rekey.rekeyer import rewind
from tailrace.agents.rekey.windows import Followed, WindowSnapshots
from tailrace.engine.partition import Partition
from tailrace.errors import ConfigError, StateError
from tailrace.kafka.group import Source
from tailrace.kafka.log import open_log
from tailrace.state.framing import START_AGAIN
from tailrace.state.segments import Cursor, Offsets
from tailrace.topology import Topology


class Switch(StoppedJob):
    def to_rekey(self, tell: Callable[[str], object]) -> None:
        topology = self.topology
        if not topology.rekey:
            raise ConfigError("Set `rekey: true` in the topology first.")
        count = self.journalled_partitions()
        self.require_stopped()
        unrouted = topology.model_copy(update={"rekey": False})
        old = StoppedJob(open_log(unrouted, self.kafka.settings.brokers), self.stack)
        self.kafka.topics.prepare()
        old.prepare(count)
        self.prepare(count)

        origins = [old.stored_origin(number) for number in range(count)]
        was_routed = [origin and bool(origin.design.get("rekey")) for origin in origins]
        if True in was_routed and False not in was_routed:
            tell(f"{topology.name} is already rekeyed.")
            return
        left = [number for number in range(count) if not was_routed[number]]
        for number in left:
            old.settle(number)
        clocks_ms = [_commit_offsets(old if n in left else self, n) for n in range(count)]
        cursor = self._input_offsets(count)
        for number in left:
            state = old.restored(number)
            self._hand_over_windows(number, state.partition, cursor[0][number])
            state.partition = _doubting(state.partition, topology, max(clocks_ms))
            state.origin, state.offsets, state.cursor, state.marks = self.origin, Offsets(0, 0), cursor, []
            self.snapshot(number, state)
        rewind(self.kafka, [cursor], count)
        tell(f"{topology.name} is rekeyed, with {count} partitions. Start the workers.")

    def _hand_over_windows(self, number: int, partition: Partition, offset: int) -> None:
        """The rekeyer goes on with them. The input may no longer hold the rows that they cover."""
        if windows := partition.pending.windows:
            followed = Followed(windows, offset, offset)
            WindowSnapshots(self.kafka).save(number, followed, self.kafka.reader.generation)

    def _input_offsets(self, count: int) -> Cursor:
        sides = [[Source(topic, n) for n in range(count)] for topic in self.topology.input_topics]
        cursor = [self.kafka.reader.group_offsets(side, stable=True) for side in sides]
        if min(map(min, cursor)) < 0:
            raise StateError(
                f"Only some partitions of {self.topology.name} are rekeyed, and the group no longer says "
                f"how far they had read. {START_AGAIN}"
            )
        return cursor


def _commit_offsets(job: StoppedJob, number: int) -> int:
    """The group's offsets may have expired. Return the partition's clock."""
    state = job.restored(number)
    job.commit(number, state, [], [])
    return state.partition.join.clock_ms


def _doubting(old: Partition, topology: Topology, until_ms: int) -> Partition:
    """A row from before this time may lie apart from its label, so it must not get the default one."""
    new = Partition(topology, old.spilled)
    new.load(old.state())
    new.join.doubt_rows_before(until_ms + 1)
    return new
