"""Apicurio's schema registry on 127.0.0.1, from its own jars, which Maven fetches once."""

import contextlib
import subprocess
import tarfile
import tempfile
import urllib.request
from pathlib import Path

import platformdirs
from filelock import FileLock

from tests.broker import HOST, JVM_OPTIONS, available_port, require_java, run_to_end
from tests.kafka.cluster import eventually

VERSION = "2.3.1.Final"


def runner_jar():
    cache = platformdirs.user_cache_path("tailrace", ensure_exists=True)
    folder = cache / f"apicurio-{VERSION}"
    with FileLock(cache / "apicurio.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as download:
                artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
                run_to_end(
                    [
                        "mvn",
                        "--quiet",
                        "--batch-mode",
                        "dependency:copy",
                        artifact,
                        f"-DoutputDirectory={download}",
                    ],
                    failure="Maven could not fetch Apicurio",
                )
                with tarfile.open(next(Path(download).glob("*.tar.gz"))) as archive:
                    archive.extractall(Path(download, "app"), filter="data")
                # Moved in one step, so that an interrupted download is never taken for a whole one.
                Path(download, "app").rename(folder)
    return next(folder.glob("*runner.jar"))


@contextlib.contextmanager
def running_apicurio(folder):
    """Yield the address of its Confluent API, and its process. It keeps its schemas in memory."""
    require_java()
    port, log = available_port(), folder / "apicurio.log"
    url = f"http://{HOST}:{port}/apis/ccompat/v6"
    listen = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
    with log.open("w") as output:
        command = ["java", *JVM_OPTIONS, *listen, "-jar", runner_jar()]
        server = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def answers():
        assert server.poll() is None, log.read_text()[-3000:]
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/subjects", timeout=30):
            return True

    try:
        eventually(answers, "Apicurio")
        yield url, server
    finally:
        server.kill()
        server.wait()
