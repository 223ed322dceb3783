"""Commands on the control topic. They carry pickles, so each is signed like a journal entry."""

from tailrace.engine.commands import Command, Refused
from tailrace.engine.stages.table import command_from
from tailrace.errors import StateError
from tailrace.packing import pack, unpack
from tailrace.state.format3.entries import current_command
from tailrace.state.framing import COMMAND, FORMAT, Framing


def seal(framing: Framing, command: Command) -> bytes:
    (record,) = framing.records(COMMAND, 0, pack(command))
    return record


def unseal(framing: Framing, record: bytes, offset: int) -> Command:
    """A record that cannot be trusted is never opened: it becomes a command to raise an alert."""
    try:
        for entry in framing.entries([record]):
            if entry.kind == COMMAND:
                data = unpack(framing.verified(entry))
                data = current_command(data) if entry.version < FORMAT else data
                return command_from(data | {"offset": offset})
    except StateError:
        pass
    return Refused(offset=offset)
