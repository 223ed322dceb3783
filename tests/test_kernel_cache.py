"""Compiled code finds a folder in a container with a read-only install and no home."""

import os
import tempfile
from pathlib import Path

import pytest

from tailrace import kernel_cache
from tailrace.kernel_cache import VARIABLE, ensure_kernel_cache


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """Root may write to any folder, so a file stands in the way."""
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "_usual_folders", lambda: [tmp_path / "file" / "numba"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("numba.config.reload_config", lambda: None)
    return tmp_path / f"tailrace-numba-{os.getuid()}"


def test_compiled_code_goes_to_a_private_folder_if_no_usual_one_will_do(read_only):
    ensure_kernel_cache()
    assert Path(os.environ[VARIABLE]) == read_only
    assert read_only.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_to_is_not_used(read_only):
    read_only.mkdir()
    read_only.chmod(0o777)
    ensure_kernel_cache()
    assert Path(os.environ[VARIABLE]) != read_only
