"""Fixtures for every test: real Kafka on request, and signing keys that are not the user's."""

import gc
import os
from itertools import accumulate, chain, groupby
from operator import attrgetter

import pytest

from tailrace.collector import collect_less
from tests.broker import BrokerError
from tests.shared_broker import SharedBroker

BROKER = pytest.StashKey[SharedBroker]()
TEST_STATE_KEY = "a-key-for-tests-only-0123456789abcdef0123456789abcdef"
LONGEST = {"test_demo.py", "test_broker_faults.py", "test_security.py"}
"""Files that mostly wait. Begun late, they would go on after all else is done."""

# Shows the values behind a failed assertion in the learners' shared promises.
pytest.register_assert_rewrite("tests.learners.promises", "tests.learners.playing")

# Importing it to look for doctests would load kernels, or compile them.
collect_ignore = ["kafka/preloaded.py"]


def pytest_configure(config):
    # Set here and not in a fixture, so that it also covers the package's doctests.
    os.environ["TAILRACE_STATE_KEYS"] = TEST_STATE_KEY
    # Idle threads of OpenMP and OpenBLAS spin, which starves the threads that they wait for on busy cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    collect_less()

    if hasattr(config, "workerinput"):
        config.stash[BROKER] = SharedBroker(*config.workerinput["broker"])
    else:
        config.stash[BROKER] = SharedBroker.for_this_process()
        config.add_cleanup(config.stash[BROKER].stop)


def pytest_collection_modifyitems(items):
    """Spread the files that wait for Kafka among those that compute, or a run would end with idle cores."""
    files = [list(own) for _, own in groupby(items, attrgetter("path"))]
    place = {}
    for waits in (True, False):
        alike = [own for own in files if any("kafka" in item.fixturenames for item in own) == waits]
        tests = list(chain.from_iterable(alike))
        for own, before in zip(alike, accumulate(map(len, alike), initial=0), strict=False):
            place[own[0].path] = before / len(tests)
    items.sort(key=lambda item: (item.path.name not in LONGEST, place[item.path]))


def pytest_collection_finish():
    """The modules and the collected tests live to the end, so later collections need not walk them."""
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    broker = node.config.stash[BROKER]
    node.workerinput["broker"] = (str(broker.folder), broker.owner_pid)


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch):
    """Where workers shelve waiting rows, in place of the user's cache."""
    folder = tmp_path_factory.getbasetemp() / "state"
    monkeypatch.setenv("TAILRACE_STATE_DIR", str(folder))
    return folder


@pytest.fixture
def backtest_here(monkeypatch):
    """`tailrace.backtest` without its child process, whose imports take longer than a small backtest."""
    from tailrace.backtesting import api

    monkeypatch.setattr(api, "run_in_child", api.run_here)


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """The bootstrap address of Apache Kafka. All tests share it, so each needs names of its own."""
    try:
        return os.environ.get("TAILRACE_TEST_BROKERS") or pytestconfig.stash[BROKER].address()
    except BrokerError as error:
        # Never a skip: a green run has to mean that the promises about Kafka were tested.
        raise pytest.fail.Exception(str(error), pytrace=False) from None
