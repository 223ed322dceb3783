"""How many copies a topic needs. Kafka's own default is one, however many brokers there are."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

SAFE_COPIES = 3


class Replication(NamedTuple):
    copies: int

    @classmethod
    def beside(cls, copies_of_other_topics: Iterable[int], brokers: int) -> Self:
        """The others count too, since a broker that is down just now is not listed."""
        return cls(max(1, min(SAFE_COPIES, brokers), *copies_of_other_topics))

    @property
    def settings(self) -> dict[str, str]:
        """A commit is on most of the copies, and only a copy that has every commit can lead."""
        majority = {"min.insync.replicas": str(self.copies // 2 + 1)} if self.copies >= SAFE_COPIES else {}
        return {"unclean.leader.election.enable": "false"} | majority

    def weaknesses(self, copies: int, settings: Mapping[str, str]) -> list[str]:
        """How an existing topic could lose commits with a broker.

        >>> Replication(3).weaknesses(3, {"min.insync.replicas": "1"})
        ['min.insync.replicas=1']
        """
        found = [f"a replication factor of {copies}"] if copies < min(self.copies, SAFE_COPIES) else []
        if copies >= SAFE_COPIES and settings.get("min.insync.replicas") == "1":
            found.append("min.insync.replicas=1")
        if copies > 1 and settings.get("unclean.leader.election.enable") == "true":
            found.append("unclean.leader.election.enable=true")
        return found
