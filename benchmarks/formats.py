"""Times each record format beside JSON, and beside confluent-kafka's own deserializer, in one process.

    python -m benchmarks.formats

It needs no Kafka. The records are the bundled flights, and times are the least CPU time of a few runs.
"""

import csv
import gzip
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

ROWS, RUN, REPEATS = 5_000, 1_000, 7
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


def cpu_us_each(work, items, count):
    times_s = []
    for _ in range(REPEATS):
        began = time.process_time()
        for item in items:
            work(item)
        times_s.append(time.process_time() - began)
    return 1e6 * min(times_s) / count


def formats(writers):
    """For each format a serializer, and the deserializer that it is compared with."""
    avro = record(**dict.fromkeys(CATEGORIES, "string"), **dict.fromkeys(NUMBERS, "double"), at="long")
    types = dict.fromkeys(CATEGORIES, "string") | dict.fromkeys([*NUMBERS, "at"], "number")
    properties = {name: {"type": kind} for name, kind in types.items()}
    message, client = message_classes(PROTO)["Row"], writers.client
    return {
        "json": (orjson.dumps, None),
        "json-schema": (
            writers.json_schema({"properties": properties}),
            JSONDeserializer(None, schema_registry_client=client),
        ),
        "protobuf": (writers.protobuf(message), ProtobufDeserializer(message)),
        "avro": (writers.avro(avro), AvroDeserializer(client)),
    }


def time_inputs(url):
    documents = list(flights())
    print("| Format | Tailrace, µs a record | confluent-kafka's deserializer |\n|---|---|---|")
    for name, (write, peer) in formats(Writers(url)).items():
        records = [row(n, NOW_MS, write(document)) for n, document in enumerate(documents)]
        runs = [raw(records[start : start + RUN]) for start in range(0, ROWS, RUN)]
        chosen = topology(
            features={"format": name, "fields": FIELDS, "time_field": "at"}, registry={"url": url}
        )
        decode = partial(Decoder(chosen).features, now_ms=NOW_MS)
        assert not any(decode(runs[0]).rejects)
        theirs = peer and f"{cpu_us_each(partial(peer, ctx=CONTEXT), runs[0].values, RUN):.1f}"
        print(f"| `{name}` | {cpu_us_each(decode, runs, ROWS):.1f} | {theirs or ''} |")


def time_outputs(url):
    models = {"last": "last_label", "bayes": "river.naive_bayes.GaussianNB"}
    chosen = topology(outputs={"format": "avro"}, registry={"url": url}, models=models)
    driver, writer = Driver(chosen).send(*stream(examples(RUN))), OutputWriter(chosen)
    writer.register()
    for output in ("predictions", "votes", "examples"):
        values = list(map(orjson.dumps, getattr(driver, output)))
        run = [(chosen.output_topics[output], Encoded([None] * len(values), values))]
        print(
            f"Avro {output}: {cpu_us_each(writer.written, [run], len(values)):.1f} µs a record more than JSON"
        )


if __name__ == "__main__":
    with serving(InMemory()) as registry:
        time_inputs(registry.url)
        time_outputs(registry.url)
