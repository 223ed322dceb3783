import random

import orjson

from tests.state.simulation import Simulation


def published_whatever_happens(topology, inputs):
    """The outputs of a calm run, which must be those of one with random batches, shelving and crashes."""
    calm, disturbed = (Simulation(topology, inputs, rng).run().published for rng in (None, random.Random(1)))
    for output in ("t.predictions", "t.votes", "t.alerts"):
        assert disturbed[output] == calm[output], output
    assert calm["t.predictions"]
    return calm


def members_that_voted(published):
    """Two runs would also be equal if a member failed on every row of both."""
    votes = (orjson.loads(value)["votes"] for value in published["t.votes"])
    return {member for own in votes for member, vote in own.items() if vote is not None}
