"""A partition's part of the control topic. Commands are applied as they come, and journalled."""

from collections import deque

from tailrace.engine.commands import Command, Refused
from tailrace.engine.events import Events
from tailrace.engine.stages.retraining.commands import ModelChunk, ShareErrors
from tailrace.kafka.group import Batch
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Source
from tailrace.state.commands import unseal
from tailrace.state.framing import Framing

BYTES_PER_COMMIT = 4 * 2**20
"""A large model is journalled over several commits, so that none of them times out."""


class Control:
    def __init__(self, source: Source, keys: list[bytes], reader: PartitionReader, next_offset: int) -> None:
        self.source = source
        self.offset = reader.resume_at(source, next_offset)
        self._framing = Framing(keys, *source)
        self._commands: deque[Command] = deque()

    @property
    def has_commands(self) -> bool:
        return bool(self._commands)

    def take(self, batch: Batch) -> None:
        for raw in batch.records.get(self.source, ()):
            for offset, value in zip(raw.offsets.tolist(), raw.values, strict=True):
                command = unseal(self._framing, value or b"", offset)
                if self._commands and type(self._commands[-1]) is type(command) in (Refused, ShareErrors):
                    self._commands.pop()  # The last of a run says all that the others do.
                self._commands.append(command)

    def next_events(self) -> Events:
        commands, size = [], 0
        while self._commands and size < BYTES_PER_COMMIT:
            commands.append(self._commands.popleft())
            if isinstance(commands[-1], ModelChunk):
                size += len(commands[-1].data)
        return Events.of_commands(commands)
