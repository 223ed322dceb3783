"""The broker that the other tests stand on: it is real, shared, and never left behind."""

import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from unittest import mock

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests import broker
from tests.shared_broker import is_running

ROOT = Path(__file__).parents[1]


def test_a_reader_sees_committed_records_and_not_aborted_ones(kafka):
    topic = f"broker-{uuid.uuid4().hex}"
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        end(60)

    reader = Consumer({"bootstrap.servers": kafka, "group.id": topic, "isolation.level": "read_committed"})
    reader.assign([TopicPartition(topic, 0, 0)])
    assert reader.poll(60).value() == b"committed"
    reader.close()


USES_KAFKA = """
import os, pathlib, time, pytest

@pytest.mark.parametrize("name", "ab")
def test_it(kafka, name):
    pathlib.Path(f"{name}.address").write_text(kafka)
    time.sleep(float(os.environ.get("LINGER_S", 0)))
"""


@pytest.fixture
def start_pytest(tmp_path):
    """Start another pytest with our conftest. Its temporary files go in tmp_path/temp."""
    runs = []
    (tmp_path / "temp").mkdir()

    def start(source, *arguments, **variables):
        (tmp_path / "test_inner.py").write_text(source)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "TAILRACE_", "DOCKER_"))
        }
        run = psutil.Popen(
            [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--basetemp=base", *arguments],
            cwd=tmp_path,
            env=inherited | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path / "temp")} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        runs.append(run)
        return run

    yield start
    for run in runs:
        if run.poll() is None:
            run.kill()
        run.wait()
        run.stdout.close()


def wait_for(condition, timeout_s=150):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as client:
        return client.connect_ex((host, int(port))) == 0


def test_workers_share_a_broker_that_is_gone_when_pytest_returns(start_pytest, tmp_path):
    run = start_pytest(USES_KAFKA, "-n", "2")
    output, _ = run.communicate()

    assert "2 passed" in output
    [address] = {file.read_text() for file in tmp_path.glob("*.address")}
    assert not is_listening(address)
    assert not list((tmp_path / "temp").glob("tailrace-*"))


def test_the_broker_goes_even_when_pytest_is_killed(start_pytest, tmp_path):
    run = start_pytest(USES_KAFKA, LINGER_S="200")
    file = tmp_path / "a.address"
    wait_for(lambda: (file.exists() and file.read_text()) or run.poll() is not None, timeout_s=280)
    assert run.poll() is None, run.stdout.read()
    descendants = run.children(recursive=True)
    assert is_listening(file.read_text())

    run.kill()

    wait_for(lambda: not any(map(is_running, descendants)))
    assert not is_listening(file.read_text())
    assert not list((tmp_path / "temp").glob("tailrace-*"))


def test_a_run_that_needs_no_kafka_starts_none(start_pytest):
    run = start_pytest("import psutil\ndef test_it(): assert not psutil.Process().children()")
    assert "1 passed" in run.communicate()[0]


def test_a_broker_named_in_the_environment_is_used(start_pytest, tmp_path):
    start_pytest(USES_KAFKA, TAILRACE_TEST_BROKERS="127.0.0.1:19092").communicate()
    assert (tmp_path / "a.address").read_text() == "127.0.0.1:19092"


def test_with_no_way_to_run_kafka_tests_fail_and_say_what_to_install(start_pytest, tmp_path):
    run = start_pytest(USES_KAFKA, PATH=str(tmp_path), DOCKER_HOST=f"unix://{tmp_path}/no-engine")
    output, _ = run.communicate()

    assert run.returncode == 1
    assert "2 errors" in output
    assert "Install Java 17 or later and Maven" in output


def test_a_taken_port_gets_one_clear_message():
    with socket.create_server((broker.HOST, 0)) as occupant:
        port = occupant.getsockname()[1]
        command = [sys.executable, "-m", "tests.broker", "--port", str(port)]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.startswith(f"Port {port} on 127.0.0.1 is taken")


def test_a_container_is_published_on_loopback_alone(monkeypatch):
    client = mock.MagicMock()
    monkeypatch.setattr("testcontainers.core.container.DockerClient", lambda **_: client)

    with broker.in_container(19092):
        pass

    [created] = client.create.call_args_list
    assert created.kwargs["ports"] == {"19092/tcp": ("127.0.0.1", 19092)}
    assert created.kwargs["environment"]["KAFKA_ADVERTISED_LISTENERS"] == "PLAINTEXT://127.0.0.1:19092"
    client.create.return_value.remove.assert_called_once()
