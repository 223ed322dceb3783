"""Starts a Ray that listens and connects on loopback alone.

Left to itself, Ray 2.61 listens on every interface and asks cloud metadata addresses who it is, even with
usage statistics off. What prevents that rests on its internals, so its version is pinned and tested.
"""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from tailrace.errors import ConfigError

OBJECT_STORE_BYTES = 1_000_000_000


def has_ray() -> bool:
    return bool(find_spec("ray") and find_spec("psutil"))


def require_ray(who: str) -> None:
    if not has_ray():
        raise ConfigError(f"{who} needs Ray. In Tailrace's folder, run: pip install '.[ray]'")


def loopback_environment(home: Path) -> dict[str, str]:
    """For Ray's processes. `home` is an empty folder with a short path, since sockets are made in it."""
    # Ray takes this file as a sign that it knows its cloud.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        # Despite its name, without this Ray replaces 127.0.0.1 on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        # Loopback is open to every user of this machine, and Ray runs whatever it is sent.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # Its workers find a user's models where we do.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }


def start_local_ray(home: Path) -> None:
    """It changes this process's environment, and must come before any import of Ray, which reads it."""
    assert "ray" not in sys.modules
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(loopback_environment(home))
    import joblib
    import ray

    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        # Ray would round a CPU limit down, and under a limit below 1 no task would ever run.
        num_cpus=joblib.cpu_count(),
        # Counting accelerators would ask a metadata address.
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=OBJECT_STORE_BYTES,
        _temp_dir=str(home / "t"),
        log_to_driver=False,
        logging_level=logging.ERROR,
    )


@contextmanager
def local_ray(home: Path) -> Iterator[None]:
    """Start a Ray for a while. Its agents would linger for a minute after it, so they are ended."""
    import psutil

    earlier = set(psutil.Process().children(recursive=True))
    own_home = os.environ.get("HOME", "")
    try:
        start_local_ray(home)
    finally:
        os.environ["HOME"] = own_home  # Ray's processes have theirs by now.
    import ray

    servers = set(psutil.Process().children()) - earlier
    try:
        yield
    finally:
        started = [child for server in servers if server.is_running() for child in server.children(True)]
        ray.shutdown()
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
