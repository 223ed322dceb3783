import math

import pytest

from tailrace.records.decode import Decoder
from tests.records.registries import InMemory, Writers, serving
from tests.streams import NOW_MS, raw, row, topology


@pytest.fixture
def registry():
    with serving(InMemory()) as front:
        yield front


@pytest.fixture
def writers(registry):
    return Writers(registry.url)


@pytest.fixture
def decoded(registry):
    """For each value its named fields, with `time` if there is a time field; or why it was rejected."""

    def decode(name, fields, values, **settings):
        chosen = topology(
            features={"format": name, "fields": fields} | settings, registry={"url": registry.url}
        )
        block = Decoder(chosen).features(raw([row("k", NOW_MS, value) for value in values]), NOW_MS)
        return [
            reject.reason
            if reject
            else {
                n: None if math.isnan(x) else x for n, x in zip(chosen.features.numbers, numbers, strict=True)
            }
            | dict(zip(chosen.features.categories, texts, strict=True))
            | ({"time": time_ms} if "time_field" in settings else {})
            for reject, numbers, texts, time_ms in zip(
                block.rejects, block.numbers.tolist(), block.categories, block.times_ms.tolist(), strict=True
            )
        ]

    return decode
