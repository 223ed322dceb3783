"""The programs that these tests drive, from conda-forge at pinned versions, or else from PATH."""

import shutil
import subprocess

import platformdirs
from filelock import FileLock

PACKAGES = {
    "helm": "kubernetes-helm=4.2.0",
    "etcd": "etcd=3.4.16",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "kubectl": "kubernetes-client=1.34.3",
    "prometheus": "prometheus=2.34.0",
    "promtool": "prometheus=2.34.0",
    "docker-compose": "docker-compose=5.5.1",
}


class ToolError(Exception):
    """A program is not to be had. The message says what to do."""


def find_tool(name):
    package = PACKAGES[name]
    folder = platformdirs.user_cache_path("tailrace") / "tools" / package.replace("=", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    installed = folder / "installed"
    with FileLock(f"{folder}.lock"):
        if not installed.exists() and shutil.which("micromamba"):
            _install(package, folder)
            installed.touch()
    if installed.exists():
        return str(folder / "bin" / name)
    if on_path := shutil.which(name):
        return on_path
    raise ToolError(
        f"This test needs {name}. Put it on PATH, or install micromamba: "
        f"the tests then fetch {package} from conda-forge by themselves."
    )


def _install(package, folder):
    shutil.rmtree(folder, ignore_errors=True)  # What an interrupted install left.
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, *channel, package]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ToolError(f"micromamba could not install {package}:\n{done.stdout}{done.stderr}")
