"""Tells the join of labels that were deleted unread, so that their rows do not get the default label."""

from collections.abc import Generator, Iterator

from tailrace import clock
from tailrace.engine.events import LABELS_LOST, Events
from tailrace.engine.join.commands import LabelsLostUntil
from tailrace.kafka.reader import PartitionReader
from tailrace.records.blocks import NO_TIME
from tailrace.records.decode import Decoder, RawRecords
from tailrace.state.segments import Offsets
from tailrace.topology import Topology


def lost_labels(
    topology: Topology, reader: PartitionReader, offsets: Offsets, start: Offsets
) -> Generator[None, None, Events | None]:
    """The event to apply first, if reading from `start` in place of `offsets` skips labels.

    Retention trims each partition to another time. The loss lasts until the last of them is whole again,
    whatever labels the others hold from before that.
    """
    labels = [source for source in start if topology.has_labels and source.topic == topology.labels.topic]
    trimmed = [source for source in labels if start[source] > offsets.get(source, 0)]
    if not trimmed:
        return None
    until_ms = NO_TIME
    if len(labels) > 1:
        decoder = Decoder(topology)
        for source in trimmed:
            polls = reader.read_in_turns(source, start[source], reader.stable_bounds(source)[1], len(labels))
            until_ms = max(until_ms, _first_time_ms(decoder, polls))
            yield
    if until_ms == NO_TIME:
        return Events.signal(LABELS_LOST)
    return Events.of_commands([LabelsLostUntil(min(until_ms, clock.now_ms()))])


def _first_time_ms(decoder: Decoder, polls: Iterator[RawRecords]) -> int:
    for raw in polls:
        times_ms = decoder.labels(raw, clock.now_ms()).times_ms
        if len(known_ms := times_ms[times_ms != NO_TIME]):
            return int(known_ms[0])
    return NO_TIME
