"""Brokers of the tests' own, on Java. Each lives for one file, since they are costly to keep."""

import pytest

from tests.on_cluster.brokers import three_brokers
from tests.on_cluster.secured import secured_broker


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secured_broker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture(scope="module")
def _brokers():
    with three_brokers() as brokers:
        yield brokers


@pytest.fixture
def brokers(_brokers):
    """Three, all up whatever the last test did to them."""
    _brokers.heal()
    return _brokers
