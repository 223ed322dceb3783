"""Reads a process's endpoint."""

import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

ANY_PORT = ("--metrics", "127.0.0.1:0")


def get(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
            return answer.status, answer.read().decode().strip()
    except HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read().decode().strip()


class Scraped:
    def __init__(self, url):
        self.url = url

    @classmethod
    def of(cls, worker):
        return cls(re.search(r"Metrics at (\S+)/metrics", worker.wait_for("Metrics at").log)[1])

    def get(self, path):
        return get(self.url + path)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1] + "\n")
        return [sample for family in families for sample in family.samples]

    def values(self, name, **labels):
        return [
            sample.value
            for sample in self.samples()
            if sample.name == f"tailrace_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        values = self.values(name, **labels)
        return sum(values) if values else None

    def partitions(self):
        return {sample.labels["partition"] for sample in self.samples() if "partition" in sample.labels}
