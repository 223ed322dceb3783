import pytest

from tests.command import command_runner
from tests.kafka.conftest import job  # noqa: F401 (a fixture)


@pytest.fixture
def tailrace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return command_runner(monkeypatch, capsys)
