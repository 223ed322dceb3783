import json
import os
import subprocess
import sys

import pytest

from tests.kafka.cluster import ROOT


@pytest.mark.timeout(600)
def test_a_job_across_two_ray_nodes_finds_what_one_process_finds():
    # Its network has loopback alone, and all that it starts ends with it.
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    isolated += [] if os.geteuid() == 0 else ["--map-root-user"]
    done = subprocess.run(
        [*isolated, sys.executable, "-m", "tests.on_ray.two_nodes"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["nodes"] == 2
    del found["on_ray"]["bytes"], found["here"]["bytes"]
    assert found["on_ray"] == found["here"]
