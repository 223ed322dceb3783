"""Brokers of the tests' own, on Java. Each lives for one file, since they are costly to keep."""

import pytest

from tests.on_cluster.secured import secured_broker


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secured_broker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker
