"""How models show that they are getting on, so that a worker can tell one that hangs from one that is slow.

They report to the `observer` of their thread. Outside a worker that does nothing.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import MappingProxyType
from typing import Protocol


class Callee(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> int:
        """The same for a member of the same name and settings, in any partition or process. Never 0."""


class Observer:
    hung: Mapping[int, str] = MappingProxyType({})
    """By identity, the members that have hung, and where."""

    def calling(self, member: Callee) -> AbstractContextManager[None]:
        """Around all code of the member's. It begins as a task."""
        return nullcontext()

    def forbids(self, member: Callee) -> bool:
        """Whether the member must not be called at all, even in a replay."""
        return False

    def begin_step(self) -> None:
        """What follows predicts or learns one row."""

    def begin_task(self) -> None:
        """What follows may take far longer than a row, such as a whole tape, a fit or a pickle."""


_NOBODY = Observer()
observer: ContextVar[Observer] = ContextVar("observer", default=_NOBODY)
