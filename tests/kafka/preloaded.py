"""What `forked` workers find done. Nothing here may start a thread.

A module that depends on its process must be loaded again after the fork: see `forked._run`.
"""

import gc

import tailrace.agents.admin.operator
import tailrace.agents.worker.app
import tailrace.agents.worker.service
import tailrace.auditing.audit
import tailrace.cli
import tailrace.monitoring.endpoint
import tailrace.topology.load  # noqa: F401
from tailrace.engine.partition import Partition
from tests.streams import topology

Partition(topology()).compile()
# A collection in a child would write to every object that it walks, and so copy the pages that they share.
gc.freeze()
