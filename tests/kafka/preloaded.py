"""What `forked` workers find done. Nothing here may depend on the process, or start a thread."""

import confluent_kafka.admin  # noqa: F401
import faust.transport.base  # noqa: F401
import prometheus_client  # noqa: F401
import typer  # noqa: F401

from tailrace.engine.partition import Partition
from tests.streams import topology

Partition(topology()).compile()
