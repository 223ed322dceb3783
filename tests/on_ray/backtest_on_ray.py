"""Runs `tailrace backtest` on two Ray nodes and in one process. It needs a network namespace of its own."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.datafiles import TIMED, table, write_csv
from tests.on_ray.two_nodes import start_two_nodes
from tests.streams import topology_document


class Witness:
    """A member that notes where it runs."""

    def __init__(self, folder):
        node = (
            sys.modules["ray"].get_runtime_context().get_node_id() if "RAY_JOB_ID" in os.environ else "here"
        )
        Path(folder, f"node-{node}").touch()

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return bool(sys.flags.hash_randomization)


def main(home):
    cluster = start_two_nodes(home)
    witness = {"use": "tests.on_ray.backtest_on_ray.Witness", "with": {"folder": str(home)}}
    models = {"ours": "linear", "witness": witness}
    (home / "t.yaml").write_text(json.dumps(topology_document(models=models, **TIMED)))
    write_csv(home / "rows.csv", table(2_000))

    def backtest(options):
        command = (
            f"-m tailrace backtest t.yaml --data rows.csv --partitions 4 --json --predictions out {options}"
        )
        printed = subprocess.run(
            [sys.executable, *command.split()], cwd=home, stdout=subprocess.PIPE, check=True
        )
        return json.loads(printed.stdout), (home / "out").read_text()

    found = {"on_ray": backtest(f"--ray-address {cluster.address}"), "here": backtest("")}
    print(json.dumps(found | {"places": len(list(home.glob("node-*")))}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        main(Path(folder))
