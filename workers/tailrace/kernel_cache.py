"""Finds Numba a folder for compiled code where it would find none, and fail at the first import.

That is so in a container with a read-only install and no home.
"""

import os
import stat
import sys
import warnings
from contextlib import suppress
from pathlib import Path

VARIABLE = "NUMBA_CACHE_DIR"


def ensure_kernel_cache() -> None:
    if any(map(_can_write, _usual_folders())):
        return
    try:
        os.environ[VARIABLE] = str(_private_folder())
    except OSError:
        warnings.warn(f"No folder can take compiled code. Set {VARIABLE} to a writable one.", stacklevel=2)
        return
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()


def _usual_folders() -> list[Path]:
    """Those that Numba tries."""
    folders = [Path(__file__).with_name("__pycache__")]
    if chosen := os.environ.get(VARIABLE):
        folders.append(Path(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    with suppress(RuntimeError):  # This user has no home.
        folders.append(Path(usual, "numba").expanduser())
    return folders


def _can_write(folder: Path) -> bool:
    """In it, or in the nearest folder above it that exists."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _private_folder() -> Path:
    """The same one at each start. Numba runs what it finds there, so nobody else may have made it."""
    import tempfile

    folder = Path(tempfile.gettempdir(), f"tailrace-numba-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022:
        return folder
    return Path(tempfile.mkdtemp(prefix="tailrace-numba-"))
