"""Runs the real entry point in the test's own process."""

import shlex
import sys
from typing import NamedTuple

import pytest

from tailrace.cli import run_command


class Ran(NamedTuple):
    exit: object
    out: str
    err: str


def command_runner(monkeypatch, capsys):
    """An error that would be a traceback fails the test."""
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(command):
        monkeypatch.setattr(sys, "argv", ["tailrace", *shlex.split(command)])
        with pytest.raises(SystemExit) as ended:
            run_command()
        return Ran(ended.value.code, *capsys.readouterr())

    return run
