"""Reads a bucket as a file system, and fetches only the ranges that are read or soon will be."""

import time
from collections import OrderedDict
from dataclasses import dataclass

from trainback._buckets.store import Listed, Missing, Store
from trainback._core import Error

_BLOCK = 64 << 10
_MOST_BLOCKS = 4096  # In memory.
_WIDEST_WINDOW = _MOST_BLOCKS // 4
# An object of up to this size is read at once, so that one which is often replaced reads whole.
_SMALL = 5 * _BLOCK
_LISTING_SECONDS = 1.0


@dataclass
class _Opened:
    version: str
    size: int
    next_block: int = -1  # The one after the last that was fetched.
    window: int = 1  # How many blocks to fetch at once. It doubles while they are read in order.


class Reader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listings: dict[str, tuple[float, dict[str, Listed]]] = {}
        self._opened: dict[str, _Opened] = {}
        self._blocks: OrderedDict[tuple[str, str, int], bytes] = OrderedDict()

    def list(self, folder: str) -> dict[str, Listed]:
        found = self._store.list(folder)
        self._listings[folder] = time.monotonic(), found
        return found

    def find(self, url: str) -> Listed | None:
        """A folder is listed anew, and its listing answers for its files for a moment."""
        folder, _, name = url.rpartition("/")
        if url in self._listings and self.list(url):
            return Listed(None)
        if folder in self._listings:
            listed_at, found = self._listings[folder]
            is_fresh = time.monotonic() - listed_at < _LISTING_SECONDS
            return (found if is_fresh else self.list(folder)).get(name)
        if (facts := self._store.find(url)) and facts.size is None:
            self.list(url)
        return facts

    def forget(self, url: str) -> None:
        """For an object that has changed."""
        if (folder := url.rpartition("/")[0]) in self._listings:
            self._listings[folder] = -_LISTING_SECONDS, {}

    def open(self, url: str) -> int:
        """Returns the size."""
        if (facts := self.find(url)) is None:
            raise Error(f"cannot open {url}: there is no such object")
        if facts.size is None:
            raise Error(f"cannot read {url}: it is not a file")
        if url not in self._opened or self._opened[url].version != facts.version:
            opened = _Opened(facts.version, facts.size)
            if 0 < facts.size <= _SMALL:
                data = self._fetch(url, 0, 2 * _SMALL, is_whole=True)
                opened.size = len(data)
                self._keep(url, opened, 0, data)
            self._opened[url] = opened
        return self._opened[url].size

    def read(self, url: str, start: int, count: int) -> bytes:
        if url not in self._opened:
            self.open(url)
        opened = self._opened[url]
        end = min(start + count, opened.size)
        numbers = range(start // _BLOCK, -(-end // _BLOCK))
        blocks = []
        for number in numbers:
            if (key := (url, opened.version, number)) not in self._blocks:
                self._fetch_ahead(url, opened, number, numbers.stop)
            self._blocks.move_to_end(key)
            blocks.append(self._blocks[key])
        return b"".join(blocks)[start % _BLOCK :][: max(end - start, 0)]

    def _fetch_ahead(self, url: str, opened: _Opened, first: int, end: int) -> None:
        # Several threads read a snapshot's chunks, so those come only roughly in order.
        reach = max(opened.window, 8 * (end - first))
        if 0 < opened.next_block <= first <= opened.next_block + min(reach, _WIDEST_WINDOW):
            first, opened.window = opened.next_block, min(2 * opened.window, _WIDEST_WINDOW)
        else:
            opened.window = end - first
        ahead = range(end, first + opened.window)
        stop = next((it for it in ahead if (url, opened.version, it) in self._blocks), ahead.stop)
        opened.next_block = max(end, stop)
        data = self._fetch(url, first * _BLOCK, min(opened.next_block * _BLOCK, opened.size))
        self._keep(url, opened, first, data)

    def _fetch(self, url: str, start: int, end: int, is_whole: bool = False) -> bytes:
        try:
            if is_whole:
                return self._store.read(url, start, end)
            return b"".join(data for _, data in self._store.read_pieces(url, start, end))
        except Missing:
            self.forget(url)  # The caller goes on to ask whether a writer has removed it.
            raise

    def _keep(self, url: str, opened: _Opened, first: int, data: bytes) -> None:
        for at in range(0, len(data), _BLOCK):
            key = url, opened.version, first + at // _BLOCK
            self._blocks[key] = data[at : at + _BLOCK]
            self._blocks.move_to_end(key)
        while len(self._blocks) > _MOST_BLOCKS:
            self._blocks.popitem(last=False)
