"""Reads the tables of rights in the manual, so that what is tested is what users are told."""

import re

from tests.kafka.cluster import ROOT, Job

MANUAL = ROOT / "docs" / "security.md"
_ROW = r"^\| ([\w, ]+) \| (topic|group|transactional id) \| (.*?) \| (.*)\|$"


class GuardedJob(Job):
    """Its inputs lie outside the prefix of its own topics, as users' do."""

    def topic(self, suffix):
        return f"in-{self.name}.{suffix}" if suffix in ("features", "labels") else super().topic(suffix)

    def define(self, kafka=None, **settings):
        inputs = {"features": {"topic": self.topic("features")}}
        inputs["labels"] = {"topic": self.topic("labels"), "wait": "1h"}
        self.settings = settings
        return super().define(kafka, **inputs, **settings)

    def connect_with(self, kafka):
        """Processes read the topology once, so each can be started as another user."""
        return self.define(kafka, **self.settings)

    def rights(self, *roles):
        """As (kind, name, operation), in the manual's order."""
        sections = dict(part.split("\n", 1) for part in re.split(r"\n#+ ", MANUAL.read_text()))
        names = {"NAME": self.name, "FEATURES": self.topic("features"), "LABELS": self.topic("labels")}
        rights = []
        for role in roles:
            for operations, kind, listed, key in re.findall(_ROW, sections[role], re.M):
                if not key or key.strip("` ") in self.settings:
                    listed = re.sub("|".join(names), lambda word: names[word[0]], listed)
                    rights += [
                        (kind.replace(" ", "_"), name, re.sub("(?=Configs)", "_", operation))
                        for operation in operations.split(", ")
                        for name in re.findall("`(.*?)`", listed)
                    ]
        assert rights
        return list(dict.fromkeys(rights))


def in_words(right):
    """The start of a message's name for it. A prefixed right is named by what was asked for."""
    kind, name, operation = right
    return f"{operation.replace('_', '')} on the {kind.replace('_', ' ')} {name.removesuffix('*')}"
