"""The Faust app: one agent that learns, and a timer that reports."""

import logging
from collections.abc import Callable
from typing import Any, cast

import faust

from tailrace.agents.status import Status, status_of
from tailrace.agents.worker import Worker
from tailrace.kafka.transport import Consumer, Delivery, DeliverySchema

log = logging.getLogger(__name__)


class App(faust.App):
    logger = faust.App.logger

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables. A worker writes no file."""


def log_changes() -> Callable[[Status], None]:
    last = ""

    def report(status: Status) -> None:
        nonlocal last
        if str(status) != last:
            log.info("%s", last := str(status))

    return report


def build_app(worker: Worker, report: Callable[[Status], None] | None = None, every_s: float = 10) -> App:
    topology, report = worker.topology, report or log_changes()
    app = App(
        topology.name,
        broker="batch://",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        stream_recovery_delay=0,
        stream_wait_empty=False,
        worker_redirect_stdouts=False,
    )
    consumer = cast(Consumer, app.consumer)
    consumer.group, consumer.on_leave = worker.group, worker.leave
    inputs = app.topic(topology.features.topic, topology.labels.topic, schema=DeliverySchema(), acks=False)

    @app.agent(inputs)
    async def learn(deliveries: faust.StreamT[Delivery]) -> None:
        async for delivery in deliveries:
            with delivery as batch:
                await consumer.on_its_thread(worker.handle, batch)

    async def report_status(*_: Any) -> None:
        if status := await consumer.on_its_thread(status_of, worker):
            report(status)

    app.timer(every_s)(report_status)
    return app
