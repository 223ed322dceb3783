"""Pages of waiting rows on local disk. They are a cache: the journal can give each of them back."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from tailrace.engine.shelved.pages import Page, PageLost, name_of, read_head

log = logging.getLogger(__name__)

VARIABLE = "TAILRACE_STATE_DIR"
UNUSED_S = 86_400


def folder_of(name: str, input_ids: list[str]) -> Path:
    """The ids keep apart topologies of one name on two clusters."""
    own = f"{name}-{name_of(str(input_ids).encode())[:8]}"
    return Path(os.environ.get(VARIABLE) or user_cache_path("tailrace") / "waiting", own)


def clear_all(folder: Path) -> None:
    """A disk that has damaged one page is not trusted with the others."""
    _clear(folder, lambda shelf: True)


def clear_unused(folder: Path, partitions: Collection[int]) -> None:
    """Delete the pages of other partitions, unless one may come back soon or have a worker beside us."""
    since_s = time.time() - UNUSED_S
    _clear(folder, lambda shelf: int(shelf.name) not in partitions and shelf.stat().st_mtime < since_s)


def _clear(folder: Path, chosen: Callable[[Path], bool]) -> None:
    with contextlib.suppress(OSError):
        for shelf in folder.iterdir():
            if shelf.name.isdigit() and chosen(shelf):
                DiskShelf(shelf).keep_only(())


class DiskShelf:
    """A page that the disk will not take stays in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: dict[str, bytes] = {}

    def put(self, name: str, page: bytes | memoryview) -> None:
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
        pieces, folder = [], f"{self._folder}/"
        try:
            for name, start, end in zip(names, starts, ends, strict=True):
                if name in self._unwritten:
                    pieces.append(self._unwritten[name][start:end])
                    continue
                file = os.open(folder + name, os.O_RDONLY)
                try:
                    pieces.append(os.pread(file, end - start, start))
                finally:
                    os.close(file)
        except OSError as error:
            raise PageLost(f"a page of waiting rows in {folder} cannot be read: {error.strerror}") from None
        return pieces

    def has(self, page: Page) -> bool:
        """By its head alone, so that a restart is quick. Each row is checked when it is read."""
        try:
            read_head(self, page)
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
        with contextlib.suppress(OSError):
            os.utime(self._folder)
            for file in self._folder.iterdir():
                if file.name not in names and len(file.stem) == len(name_of(b"")):
                    file.unlink()
