"""Commands on the control topic. They carry pickles, so each is signed like a journal entry."""

from msgspec import structs

from tailrace.engine.stages.retraining.reports import Command
from tailrace.errors import StateError
from tailrace.packing import pack, unpack
from tailrace.state.framing import COMMAND, Framing


def seal(framing: Framing, command: Command) -> bytes:
    (record,) = framing.records(COMMAND, 0, pack(command))
    return record


def unseal(framing: Framing, record: bytes, offset: int) -> Command:
    """A record that cannot be trusted is never opened: it becomes a command to raise an alert."""
    try:
        for entry in framing.entries([record]):
            if entry.kind == COMMAND:
                return structs.replace(Command(**unpack(framing.verified(entry))), offset=offset)
    except StateError:
        pass
    return Command(
        "refused", figures={"offset": offset, "error": "no state key has signed it"}, offset=offset
    )
