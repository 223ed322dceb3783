"""The `kafka` and `registry` blocks. A secret that was given as it is does not reach the file."""

import re

from tailrace.drafting.draft import Choices, Entry
from tailrace.topology.environment import VARIABLE

_PUBLIC_KEY = re.compile(
    r"bootstrap\.servers|security\.protocol|sasl\.(mechanisms?|username)|.*\.(location|ms|bytes)|client\.id|url"
)


def client_blocks(choices: Choices) -> tuple[list[Entry], list[str]]:
    """Return the blocks, and the doubts."""
    blocks, variables = [], []
    for block, settings in (("kafka", choices.kafka), ("registry", choices.registry)):
        entries = []
        for key, value in settings.items():
            # An address can hold a password too, before an @.
            if not VARIABLE.fullmatch(value) and (
                not _PUBLIC_KEY.fullmatch(key) or re.search("//.*@", value)
            ):
                variables.append(re.sub(r"\W", "_", f"{block}_{key}", flags=re.ASCII).upper())
                value = f"${{{variables[-1]}}}"
            entries.append(Entry(key, value))
        if entries:
            blocks.append(Entry(block, entries))
    if not choices.kafka:
        address = [Entry("bootstrap.servers", "127.0.0.1:9092")]
        blocks.append(Entry("kafka", address, "or give --brokers", left_out=True))
    doubt = f"What could be a secret was not written down. Set {', '.join(variables)} in the environment."
    return blocks, [doubt] if variables else []
