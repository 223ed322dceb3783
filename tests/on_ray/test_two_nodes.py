import json
import os
import subprocess
import sys

import pytest

from tests.kafka.cluster import ROOT


def printed_by(module):
    # Its network has loopback alone, and all that it starts ends with it.
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    isolated += [] if os.geteuid() == 0 else ["--map-root-user"]
    done = subprocess.run(
        [*isolated, sys.executable, "-m", f"tests.on_ray.{module}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.timeout(600)
def test_a_backtest_across_two_ray_nodes_equals_that_of_one_process():
    found = printed_by("backtest_on_ray")
    assert found["places"] == 3
    assert found["on_ray"] == found["here"]


@pytest.mark.timeout(600)
def test_a_job_across_two_ray_nodes_finds_what_one_process_finds():
    found = printed_by("two_nodes")
    assert found["nodes"] == 2
    del found["on_ray"]["bytes"], found["here"]["bytes"]
    assert found["on_ray"] == found["here"]
