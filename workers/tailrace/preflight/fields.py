"""Every field of the sampled records, and not only those that the topology names."""

from collections.abc import Mapping, Sequence
from itertools import chain, compress

import orjson

from tailrace.kafka.sampling import ByPartition
from tailrace.records import registry
from tailrace.records.blocks import Block
from tailrace.records.columns import Columns
from tailrace.records.decode import documents_of
from tailrace.records.files.json_lines import field_names
from tailrace.records.limits import LONGEST_ID
from tailrace.topology import Topology
from tailrace.topology.formats import can_be_named

RECORDS_SEARCHED_FOR_NAMES = 200
MOST_FIELDS = 200

Fields = dict[str, list[str | None]]


def all_fields(topology: Topology, section: str, raw: ByPartition, blocks: Mapping[int, Block]) -> Fields:
    """Each field as an id would be spelt, with an entry for each accepted record of the blocks."""
    side = topology.labels if section == "labels" else topology.features
    values = list(chain.from_iterable(compress(raw[n].values, block.ids) for n, block in blocks.items()))
    texts: Sequence[bytes | None] = values[-RECORDS_SEARCHED_FOR_NAMES:]
    if side.format != "json":
        _, documents = registry.sample(topology.registry, side.topic, texts)
        texts = [orjson.dumps(document, default=str) for document in documents]
    names = list(filter(can_be_named, field_names(texts)))
    if not names:
        return {}
    reader = documents_of(side, section, topology.registry, [*names[:MOST_FIELDS]])
    columns, _ = reader.read(values, Columns())
    return {name: Columns().texts(name, column, LONGEST_ID) for name, column in columns.items()}
