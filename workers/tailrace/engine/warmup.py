"""Builds a topology's models once before any record, to compile them and to find what is wrong with them."""

import operator
from collections.abc import Callable
from typing import Any

from numba.core import event

from tailrace.engine.partition import Partition
from tailrace.errors import ConfigError
from tailrace.topology import Topology

FIRST_RUN = "Compiling for this machine. It can take half a minute, and later runs use the result."


class _FirstCompilation(event.Listener):
    def __init__(self, tell: Callable[[str], object]) -> None:
        self._tell: Callable[[str], object] | None = tell

    def on_start(self, event: Any) -> None:
        tell, self._tell = self._tell, None
        if tell:
            tell(FIRST_RUN)

    def on_end(self, event: Any) -> None:
        pass


def warm_up(
    topology: Topology,
    on_compile: Callable[[str], object],
    *,
    must_snapshot: bool = False,
    run: Callable[[Callable[[], None]], object] = operator.call,
) -> None:
    """`on_compile` gets a message if the compiled code is not in the cache. `run` calls the models."""
    with event.install_listener("numba:compile", _FirstCompilation(on_compile)):
        partition = Partition(topology)
        run(partition.compile)
    if must_snapshot:
        run(lambda: _require_snapshots(partition))


def _require_snapshots(partition: Partition) -> None:
    for member in partition.models:
        try:
            member.load_model(member.saved_model())
        except Exception as error:
            raise ConfigError(
                f"models.{member.name}: cannot be pickled, so it cannot be saved: {error}."
            ) from error
