"""Reads single pages of waiting rows back from the journal, for a worker whose disk cannot hold them."""

from collections.abc import Collection

from tailrace.engine.pending.pages import PageLost, name_of
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Source
from tailrace.state.framing import Framing, is_of_page


class JournalPages:
    """A snapshot says only where a batch of pages begins. The place of each is learned on the way past it."""

    def __init__(self, source: Source, framing: Framing, reader: PartitionReader) -> None:
        self._source = source
        self._framing = framing
        self._reader = reader
        self._places: dict[str, tuple[int, int]] = {}
        """By name: the page's first offset, and the one after its last."""
        self._searched_to: dict[int, int] = {}
        """By the offset where a batch begins."""

    def fetch(self, name: str, earliest: int) -> bytes:
        """The page lies at or after the `earliest` offset. Its name vouches for it, with no key."""
        place = self._places.get(name)
        if place and place[0] >= earliest and (content := self._search(name, *place)):
            return content
        first, end = self._reader.bounds(self._source)
        for start in dict.fromkeys([self._searched_to.get(earliest, earliest), earliest]):
            if content := self._search(name, max(start, first), end):
                self._searched_to[earliest] = self._places[name][1]
                return content
        raise PageLost(f"a page of waiting rows is neither on disk nor in {self._framing.where}")

    def _search(self, name: str, start: int, end: int) -> bytes | None:
        begun: dict[bytes, list[bytes]] = {}
        page_start = start
        for raw in self._reader.read(self._source, start, end):
            for offset, record in zip(raw.offsets.tolist(), raw.values, strict=True):
                if not (record and is_of_page(record)):
                    continue
                if not begun:
                    page_start = offset
                for entry in self._framing.entries([record], begun):
                    content = self._framing.unverified_page(entry) or b""
                    found = name_of(content)
                    self._places[found] = page_start, offset + 1
                    if found == name:
                        self._stop_reading(offset)
                        return bytes(content)
        return None

    def _stop_reading(self, offset: int) -> None:
        """A read that is left unfinished would go on fetching ahead. An empty one ends it."""
        list(self._reader.read(self._source, offset, offset))

    def keep_only(self, names: Collection[str]) -> None:
        self._places = {name: place for name, place in self._places.items() if name in names}
        self._searched_to.clear()
