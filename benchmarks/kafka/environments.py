"""Virtual environments for the peers, whose pins conflict with ours. Each is built once and cached."""

import hashlib
import subprocess
import sys
from pathlib import Path

import platformdirs

from benchmarks.kafka.errors import BenchmarkError
from benchmarks.kafka.report import progress

PEERS = Path(__file__).with_name("peers")


def python_for(peer):
    """Return an interpreter, of the same version as ours, with the packages in peers/PEER.txt."""
    pins = PEERS / f"{peer}.txt"
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("tailrace") / "peers" / f"{peer}-{digest}"
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        progress(f"Installing {peer} into {folder}, once")
        try:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", pins], check=True)
        except subprocess.CalledProcessError as error:
            raise BenchmarkError(f"Could not install {pins}; the reason is above.") from error
        complete.touch()
    return python
