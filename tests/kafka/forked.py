"""Starts a worker by a fork from a process that has done the slow imports, which saves each some 3 seconds.

It is still a process of its own that runs the real command. Tests of the start itself use `Job.spawn`.
"""

import importlib
import multiprocessing
import os
import runpy
import subprocess
import sys
from multiprocessing import forkserver
from unittest import mock

FORKS = multiprocessing.get_context("forkserver")


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, command, log_path, folder, environment):
        """`command` is what follows `python`: -m and a module, or -c and code, and then their arguments."""
        FORKS.set_forkserver_preload(["tests.kafka.preloaded"])
        with mock.patch.dict(os.environ, PYTHONHASHSEED="0", PYTHONPATH=os.pathsep.join(sys.path)):
            forkserver.ensure_running()
        self._process = FORKS.Process(target=_run, args=(command, log_path, folder, environment))
        # Or the child would import pytest's own main module again.
        with mock.patch.dict(sys.modules, __main__=type(sys)("__main__")):
            self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("a worker", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)


def _run(command, log_path, folder, environment):
    with log_path.open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # It takes the process id, for `client.id`, as it is imported.
    importlib.reload(sys.modules["tailrace.kafka.settings"])
    option, program, *arguments = command
    if option == "-c":
        sys.argv = [option, *arguments]
        exec(program, {"__name__": "__main__"})
    else:
        sys.argv = [program, *arguments]
        runpy.run_module(program, run_name="__main__", alter_sys=True)
