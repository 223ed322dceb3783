"""The job on stock Faust, at least once. A table holds the waiting rows; the models are not saved."""

import asyncio
import logging
import sys

import faust
import orjson
import uvloop
from common import announce_ready, learners, prediction_record, read_settings


def build_app(settings):
    app = faust.App(
        settings.name,
        broker=f"kafka://{settings.brokers}",
        datadir=settings.folder,
        web_enabled=False,
        web_bind="127.0.0.1",
        web_host="127.0.0.1",
        topic_partitions=settings.partitions,
        topic_disable_leader=True,
        stream_recovery_delay=0,
        # The rest is tuning. Raw bytes with orjson are cheaper than Faust's own codecs.
        key_serializer="raw",
        value_serializer="raw",
        cython_optimizations=True,
        producer_linger=0.5,
        producer_max_batch_size=256 * 1024,
    )
    predictions = app.topic(f"{settings.name}.predictions")
    halves = app.Table("halves", partitions=settings.partitions, key_type=bytes, value_type=bytes)
    by_partition = learners(settings)

    @app.agent(app.topic(settings.features, settings.labels))
    async def join(stream):
        async for event in stream.events():
            key, partition = event.key, event.message.partition
            learner, half = by_partition[partition], orjson.loads(event.value)
            if event.message.topic == settings.features:
                half = {"x": half, "probability": learner.predict(half)}
                record = prediction_record(key, half["probability"])
                await predictions.send(key=key, value=orjson.dumps(record), partition=partition)
            if (other_half := halves.get(key)) is None:
                halves[key] = orjson.dumps(half)
            else:
                row = half | orjson.loads(other_half)
                learner.learn(row["x"], row["label"], row["probability"])
                del halves[key]

    return app


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.set_event_loop(asyncio.new_event_loop())
    # At any log level Faust builds debug records, only to drop them.
    logging.disable(logging.WARNING)
    app = build_app(read_settings())
    announce_ready()
    sys.argv = ["faust", "worker", "--without-web", "--loglevel", "error"]
    app.main()
