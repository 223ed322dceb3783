"""Pages of waiting rows on local disk. They are a cache: the journal can give each of them back."""

import contextlib
import functools
import logging
import os
import resource
import sys
import time
import weakref
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from operator import sub
from pathlib import Path

from platformdirs import user_cache_path

from tailrace.engine.pending.pages import Page, PageLost, name_of, read_head

log = logging.getLogger(__name__)

VARIABLE = "TAILRACE_STATE_DIR"
UNUSED_S = 86_400
MOST_FILES = 65_536


def folder_of(name: str, input_ids: list[str]) -> Path:
    """The ids keep apart topologies of one name on two clusters."""
    own = f"{name}-{name_of(str(input_ids).encode())[:8]}"
    return Path(os.environ.get(VARIABLE) or user_cache_path("tailrace") / "waiting", own)


def clear_unused(folder: Path, partitions: Collection[int]) -> None:
    """Delete the pages of other partitions, unless one may come back soon or have a worker beside us."""
    with contextlib.suppress(OSError):
        for page_store in folder.iterdir():
            foreign = page_store.name.isdigit() and int(page_store.name) not in partitions
            if foreign and page_store.stat().st_mtime < time.time() - UNUSED_S:
                DiskPageStore(page_store).keep_only(())


@functools.cache
def _most_files() -> int:
    """The usual limit of 1,024 is only a default, which a process may raise."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _close(files: dict[str, int], names: Iterable[str]) -> None:
    for name in list(names):
        os.close(files.pop(name))


class DiskPageStore:
    """A page that the disk will not take stays in memory."""

    def __init__(self, folder: Path, trusted: bool = True) -> None:
        self._folder, self._trusted = folder, trusted
        self._unwritten: dict[str, bytes] = {}
        self._files: dict[str, int] = {}
        """Opening a page costs several times more than reading a row."""
        weakref.finalize(self, _close, self._files, self._files.keys())

    def put(self, name: str, page: bytes | memoryview) -> None:
        _close(self._files, self._files.keys() & {name})
        unfinished = self._folder / f"{name}.{os.getpid()}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished.write_bytes(page)
            unfinished.replace(self._folder / name)
        except OSError as error:
            if not self._unwritten:
                log.warning(
                    "Waiting rows stay in memory, since %s cannot be written: %s. See %s.",
                    *(self._folder, error.strerror, VARIABLE),
                )
            self._unwritten[name] = bytes(page)

    def read(self, names: Sequence[str], starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        try:
            for name in (wanted := set(names)) - self._files.keys():
                self._piece(name, 0, 0)
            if self._files.keys() >= wanted:
                files, sizes = list(map(self._files.__getitem__, names)), list(map(sub, ends, starts))
                if sys.platform == "linux":
                    # Rows that the system has not cached then come from the disk together, not one by one.
                    list(map(os.posix_fadvise, files, starts, sizes, repeat(os.POSIX_FADV_WILLNEED)))
                return list(map(os.pread, files, sizes, starts))
            return list(map(self._piece, names, starts, ends))
        except OSError as error:
            cause = f"a page of waiting rows in {self._folder} cannot be read: {error.strerror}"
            raise PageLost(cause) from None

    def _piece(self, name: str, start: int, end: int) -> bytes:
        if name in self._unwritten:
            return self._unwritten[name][start:end]
        if name not in self._files:
            self._files[name] = os.open(f"{self._folder}/{name}", os.O_RDONLY)
        try:
            return os.pread(self._files[name], end - start, start)
        finally:
            # A new file gets the lowest free number, so a high one shows that many are open.
            if self._files[name] > _most_files() // 2:
                _close(self._files, [name])

    def has(self, page: Page) -> bool:
        """On a trusted disk by its head alone, so that a restart is quick. Each row is checked when read."""
        try:
            read_head(self, page) if self._trusted else self.whole(page)
        except PageLost:
            return False
        return True

    def whole(self, page: Page) -> bytes:
        (content,) = self.read([page.name], [0], [page.size])
        if name_of(content) != page.name:
            raise PageLost(f"a page of waiting rows in {self._folder} is damaged")
        return content

    def keep_only(self, pages: Collection[Page]) -> None:
        names = {page.name for page in pages}
        self._unwritten = {name: page for name, page in self._unwritten.items() if name in names}
        _close(self._files, self._files.keys() - names)
        with contextlib.suppress(OSError):
            os.utime(self._folder)
            for file in self._folder.iterdir():
                if file.name not in names and len(file.stem) == len(name_of(b"")):
                    file.unlink()
