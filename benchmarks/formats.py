"""Times each record format beside JSON, and beside confluent-kafka's own deserializer, in one process.

    python -m benchmarks.formats

It needs no Kafka. The records are the bundled flights, and times are the least CPU time of 25 rounds.
"""

import csv
import gzip
import json
import time
from datetime import datetime
from functools import partial
from importlib.resources import files

import orjson
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext

from tailrace.records.decode import Decoder
from tailrace.records.encode import Encoded
from tailrace.records.registry.outputs import OutputWriter
from tests.records.registries import InMemory, Writers, message_classes, record, serving
from tests.streams import NOW_MS, Driver, examples, raw, row, stream, topology

ROWS, ROUNDS = 1_000, 25
CONTEXT = SerializationContext("t.features", "value")
CATEGORIES, NUMBERS = ("carrier", "origin", "dest", "weekday"), ("sched_dep_minute", "distance")
FIELDS = dict.fromkeys(CATEGORIES, "category") | dict.fromkeys(NUMBERS, "number")
PROTO = """syntax = "proto3"; message Row { string carrier = 1; string origin = 2; string dest = 3;
    string weekday = 4; double sched_dep_minute = 5; double distance = 6; int64 at = 7; }"""


def flights():
    with gzip.open(files("tailrace") / "data/flights.csv.gz", "rt") as file:
        for _, line in zip(range(ROWS), csv.DictReader(file), strict=False):
            at = line["timestamp"]
            at_ms = int(at) if at.isdigit() else int(datetime.fromisoformat(at).timestamp() * 1000)
            yield (
                {name: line[name] for name in CATEGORIES}
                | {name: float(line[name]) for name in NUMBERS}
                | {"at": at_ms}
            )


def cpu_us_a_record(works):
    """They take turns, so that a busy spell of the machine falls on all alike."""
    least_s = dict.fromkeys(works, float("inf"))
    for _ in range(ROUNDS):
        for name, work in works.items():
            work()  # The last one's turn has emptied the processor's caches.
            began = time.process_time()
            work()
            least_s[name] = min(least_s[name], time.process_time() - began)
    return {name: 1e6 * seconds / ROWS for name, seconds in least_s.items()}


def formats(writers):
    """For each format a serializer, and the deserializer that it is compared with."""
    avro = record(**dict.fromkeys(CATEGORIES, "string"), **dict.fromkeys(NUMBERS, "double"), at="long")
    types = dict.fromkeys(CATEGORIES, "string") | dict.fromkeys([*NUMBERS, "at"], "number")
    properties = {name: {"type": kind} for name, kind in types.items()}
    message, client = message_classes(PROTO)["Row"], writers.client
    return {
        "json": (lambda document: json.dumps(document).encode(), None),
        "json-schema": (
            writers.json_schema({"properties": properties}),
            JSONDeserializer(None, schema_registry_client=client),
        ),
        "protobuf": (writers.protobuf(message), ProtobufDeserializer(message)),
        "avro": (writers.avro(avro), AvroDeserializer(client)),
    }


def inputs(url):
    documents = list(flights())
    for name, (write, peer) in formats(Writers(url)).items():
        run = raw([row(n, NOW_MS, write(document)) for n, document in enumerate(documents)])
        features = {"format": name, "fields": FIELDS, "time_field": "at"}
        decode = partial(Decoder(topology(features=features, registry={"url": url})).features, run, NOW_MS)
        assert not any(decode().rejects)
        yield f"{name}, Tailrace", decode
        if peer:
            yield (
                f"{name}, confluent-kafka",
                lambda peer=peer, run=run: [peer(v, CONTEXT) for v in run.values],
            )


def outputs(url):
    models = {"last": "last_label", "bayes": "river.naive_bayes.GaussianNB"}
    chosen = topology(outputs={"format": "avro"}, registry={"url": url}, models=models)
    driver, writer = Driver(chosen).send(*stream(examples(ROWS))), OutputWriter(chosen)
    writer.register()
    for output in ("predictions", "votes", "examples"):
        encoded = Encoded([None] * ROWS, list(map(orjson.dumps, getattr(driver, output))))
        yield f"{output}, JSON to Avro", partial(writer.written, [(chosen.output_topics[output], encoded)])


if __name__ == "__main__":
    with serving(InMemory()) as registry:
        for what, cpu_us in cpu_us_a_record(dict([*inputs(registry.url), *outputs(registry.url)])).items():
            print(f"{what:32} {cpu_us:6.1f} µs a record")
